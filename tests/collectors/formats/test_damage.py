"""Files that were saved another way, damaged, or made to exhaust the reader."""

import gzip
import json
import random
import re

import pytest
from pytest import approx

from tests import saved, xplanes
from tests.recorded import tfscope
from tests.saved import report, said, table, write
from tfscope.collectors.formats import FORMATS, recognise, source
from tfscope.recording import InputError
from tfscope.render.as_json import as_json

ROWS = saved.smi_rows([20, 40, 90, 50] * 3, [10] * 12)
TEXTS = {
    "estimator": saved.estimator_log([1.5, 10.25, 12.5], [1.4, 9.75, 11.5], batch=3, absl=True),
    "keras2": saved.keras2_log([900, 100, 300]),
    "keras3": saved.keras3_log([900, 100, 300]),
    "tqdm": saved.tqdm_log(2.5, 100),
    "cnn": saved.cnn_benchmarks_log(320.5),
    "csv": table(ROWS),
    "dmon": saved.dmon_log([20, 40, 90, 50]),
    "tables": saved.smi_tables([20, 40, 90, 50]),
    "folded": saved.folded(),
    "dump": saved.dump(),
    "clocked": saved.clocked_log([9, 2, 2.5, 2, 2.5]),
    "stated": "".join(f"iter {at}: loss 0.{at}1, 0.25{at} s/step\n" for at in range(1, 7)),
    "gpustat": saved.gpustat([20, 40, 90, 50]),
    "cprofile": saved.CPROFILE_TABLE,
}
TRACE_JSON = {
    "traceEvents": [
        {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "/host:CPU"}},
        {"ph": "M", "pid": 2, "name": "process_name", "args": {"name": "/device:GPU:0"}},
        {"ph": "M", "pid": 2, "tid": 1, "name": "thread_name", "args": {"name": "Stream #1(Compute)"}},
        {"ph": "X", "pid": 1, "tid": 1, "ts": 0, "dur": 90, "name": "train", "args": {"step_num": "1", "_r": "1"}},
        {"ph": "X", "pid": 2, "tid": 1, "ts": 9, "dur": 50, "name": "gemm", "args": {"tf_op": "dense/MatMul:MatMul"}},
    ]
}
SAMPLES = {
    **{name: text.encode() for name, text in TEXTS.items()},
    **{form.__name__: form().encode() for form in (saved.speedscope, saved.chrometrace, saved.flame_graph)},
    "notebook": saved.notebook(TEXTS["keras2"], TEXTS["clocked"]).encode(),
    "horovod": saved.horovod_timeline().encode(),
    "cprofile_dump": saved.cprofile_dump(),
    "mllog": saved.mllog().encode(),
    "kaggle_log": json.dumps([{"stream_name": "stdout", "data": saved.keras2_log([2250] * 3, 600)}]).encode(),
    "timeline": saved.timeline().encode(),
    "trace_json": json.dumps(TRACE_JSON).encode(),
    "run_metadata": saved.run_metadata(),
    "events": saved.event_file("global_step/sec", [(1.7e9 + at * 10, at * 100, 10) for at in range(1, 6)]),
    "xspace": xplanes.gpu_job(steps=3, kernels=2).space.SerializeToString(),
}
SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without bom": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "title": lambda text: "Tuesday's run, second try\n" + text,
    "decimal commas": lambda text: re.sub(r"(?<=\d)\.(?=\d+(\s|it/s))", ",", text),
    "cut last line": lambda text: text + text.splitlines()[-1][:12],
}


def figures(result):
    devices = [(device.busy_share, device.peak_memory_bytes) for device in result.devices]
    return result.wall_s, result.steps, result.throughput, devices, result.verdict


@pytest.mark.parametrize("way", SAVED_AS)
@pytest.mark.parametrize("name", TEXTS)
def test_the_result_is_the_same_however_the_text_was_saved(tmp_path, name, way):
    expected = figures(report(write(tmp_path / "plain", TEXTS[name])))
    assert figures(report(write(tmp_path / "other", SAVED_AS[way](TEXTS[name])))) == expected


@pytest.mark.parametrize("separator", [",", ";", "\t", "|", "; "])
@pytest.mark.parametrize("cell", ["{}", '"{}"'])
def test_a_csv_with_another_separator(tmp_path, separator, cell):
    comma = separator != "," or cell != "{}"
    rows = [[cell.format(each.replace(".25", ",25") if comma else each) for each in row] for row in ROWS]
    result = report(write(tmp_path / "gpu.csv", table(rows, separator)))
    assert [device.busy_share for device in result.devices] == approx([0.5, 0.1])


def test_unquoted_decimal_commas_between_commas_are_named(tmp_path):
    with pytest.raises(InputError, match="decimal commas"):
        report(write(tmp_path / "gpu.csv", table(ROWS, ",").replace(".25", ",25")))


def test_the_samples_cover_every_reader(tmp_path):
    paths = [write(tmp_path / name, content) for name, content in SAMPLES.items()]
    assert {recognise(source.Source(path, path.name)) for path in paths} == set(FORMATS)


def mutated(content, chance):
    data = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        at, reach = chance.randrange(len(data) + 1), chance.choice([1, 3, 20, 200])
        numbers = list(re.finditer(rb"\d+", data))
        match chance.randrange(6):
            case 0:
                del data[max(at, 1) :]
            case 1:
                del data[at : at + reach]
            case 2:
                data[at:at] = data[max(at - reach, 0) : at] * chance.choice([1, 50])
            case 3 | 4 if numbers:
                odd = [b"0", b"-1", b"9" * 9, b"9" * 19, b"9" * 5000, b"1e308", b"1e-300", b"nan", b"", "٣".encode()]
                data[slice(*chance.choice(numbers).span())] = chance.choice(odd)
            case _:
                data[at : at + 1] = chance.randbytes(chance.choice([1, 1, 8]))
    return bytes(data)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", SAMPLES)
def test_damage_gives_a_sound_report_or_one_line(tmp_path, name, seeds=range(60)):
    for seed in seeds:
        path = write(tmp_path / f"seed{seed}", mutated(SAMPLES[name], random.Random(seed)))
        try:
            result = json.loads(as_json(report(path)))
        except InputError as error:
            assert str(error).startswith(f"{path}: ") and "\n" not in str(error)
        else:
            assert min(result["ledger"].values()) >= 0, path
            assert 0 <= (result["verdict"]["share"] or 0) <= 1 + 1e-9, path


def test_a_log_that_is_cut_short_has_the_time_between_the_lines_that_are_left(tmp_path):
    """Its lines are 9, 2, 2.5, 2 and 2.5 s apart, and the first gap is warm-up."""
    lines = TEXTS["clocked"].splitlines(keepends=True)
    ledgers = [report(write(tmp_path / f"{kept}", "".join(lines[:kept]))).ledger for kept in (5, 6)]
    assert [sum(ledger.values()) for ledger in ledgers] == approx([2 + 2.5 + 2, 2 + 2.5 + 2 + 2.5])


def test_one_bad_file_in_a_directory_is_a_warning(tmp_path):
    write(tmp_path / "train.log", TEXTS["keras2"])
    write(tmp_path / "host.xplane.pb", SAMPLES["xspace"][:-40])
    write(tmp_path / "notes.txt", "utilization\tnote\nlow\ttry again\n")
    result = report(tmp_path)
    assert result.steps.count == 600
    assert said(result, "host.xplane.pb: the XPlane trace is cut") and said(result, "not read them: notes.txt")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lambda: gzip.compress(b"a line\n" + b"\n" * (1 << 24)) * 40, "expands over 400 times"),
        (lambda: gzip.compress(TEXTS["csv"].encode())[:-30], "gzip data is cut short"),
        (lambda: '{"traceEvents": [{"args": {"a": ' + "[" * 100_000, "nested too deeply"),
        (lambda: "x" * (21 << 20), "line of over 16 MiB"),
        (lambda: "f (a.py:1) 3\n" + "f (a.py:1);" * 10_001 + "f (a.py:1) 3\n", "over 10,000 frames deep"),
        (lambda: "", "empty"),
    ],
)
def test_limits_are_refused_by_name(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        report(write(tmp_path / "input", content()))


def test_a_huge_document_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "trace.json", "wb") as file:
        file.write(SAMPLES["trace_json"].ljust(source.HEAD_BYTES))
        file.truncate(source.MAX_DOCUMENT_BYTES + 1)
    with pytest.raises(InputError, match="over 1 GiB"):
        report(tmp_path / "trace.json")


def test_the_command_refuses_in_one_line(tmp_path):
    done = tfscope("analyze", write(tmp_path / "a\x1b[31m.bin", bytes(range(256))))
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "a\\x1b[31m.bin: not a recording" in done.stderr

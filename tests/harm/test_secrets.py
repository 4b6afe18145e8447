"""Planted secrets reach nothing that tfscope stores or shows."""

import dataclasses
import gzip
import io
import json
import shutil
import stat
import sys

import msgspec
import pyarrow.parquet
import pytest

from tests.processes import tfscope
from tests.sandboxes import any_sandbox
from tests.screens import FROZEN
from tfscope.analyzers.workload import Workload, codec
from tfscope.recording import Rank
from tfscope.recording.kinds import KINDS
from tfscope.recording.notes import Process, SourceLine
from tfscope.storage import store
from tfscope.storage.load import load
from tfscope.tune.patches import Project

SECRET = "hunter2"
FORMATS = ("html", "markdown", "pprof", "speedscope", "perfetto", "parquet", "dot")
IN_TEXT = f"curl -u bob:{SECRET} https://t.example/log?token={SECRET}"
JOB = f"""import sys, threading, time
import tfscope
API_KEY = (
    "{SECRET}"
)
threading.Thread(target=time.sleep, args=(60,), name="poll {IN_TEXT}", daemon=True).start()
for _ in range(100):
    with tfscope.step():
        time.sleep(0.02), dict(password="{SECRET}")
if "--fail" in sys.argv:
    raise RuntimeError("{IN_TEXT}; wandb login {SECRET}")
"""
SAVED_FILES = {
    "train.log": "".join(f"2024-01-01 10:00:{n} {IN_TEXT} step {n}0\n" for n in range(10, 60)),
    "long.log": "".join(f"2024-01-01 10:00:{n} step {n}0 {'x ' * 30}s3://me:{SECRET * 9}@b\n" for n in range(10, 60)),
    "no-speed.log": "".join(f"2024-01-01 10:00:{n} {n} sent by {IN_TEXT}\n" for n in range(10, 60)),
    "stacks.folded": f'process 7:"python t.py --token {SECRET}";main (t.py:1);fit (t.py:9) 500\n' * 3,
    "dump.txt": f'Process 7: python t.py --token {SECRET}\n\nThread 7 (idle): "{IN_TEXT}"\n    fit (t.py:9)\n',
}


def text_of(path):
    """All that a file holds, as bytes that can be searched."""
    data = path.read_bytes()
    if path.suffix == ".arrows":
        return repr([batch.to_pydict() for batch in store.read_batches(path)]).encode()
    if path.suffix == ".parquet":
        return repr(pyarrow.parquet.read_table(io.BytesIO(data)).to_pydict()).encode()
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def leaks(directory, but=()):
    files = [path for path in directory.rglob("*") if path.is_file() and not any(map(path.match, but))]
    return [str(path.relative_to(directory)) for path in files if SECRET.encode() in text_of(path)]


def show(directory, name, *arguments, **options):
    done = tfscope(*arguments, **options)
    (directory / name).write_text(done.stdout + done.stderr)
    return done


def show_every_way(path, directory, formats=FORMATS):
    directory.mkdir(exist_ok=True)
    show(directory, "summary", "analyze", path)
    show(directory, "json", "analyze", path, "--json")
    for kind in formats:
        show(directory, f"{kind}.said", "export", path, "--format", kind, "-o", directory / kind)


@pytest.mark.slow
def test_nothing_that_run_stores_or_any_export_holds_them(tmp_path):
    (tmp_path / "job.py").write_text(JOB)
    tfscope("run", "-q", "-o", "r", "--", sys.executable, "job.py", "--fail", "--token", SECRET, cwd=tmp_path)
    show_every_way(tmp_path / "r", tmp_path / "shown")
    page = (tmp_path / "shown/html").read_text()
    assert "job.py:9" in page and "bob:***" in page
    assert leaks(tmp_path, but=["job.py"]) == []


@pytest.mark.parametrize("name", SAVED_FILES)
def test_no_report_or_refusal_of_a_saved_file_holds_them(name, tmp_path):
    (tmp_path / name).write_text(SAVED_FILES[name])
    show_every_way(tmp_path / name, tmp_path / "shown", ["html"])
    assert (tmp_path / "shown/json").stat().st_size > 50 and leaks(tmp_path / "shown") == []


def planted(shape):
    """A value of this type, with a secret in each of its texts."""
    if isinstance(shape, msgspec.inspect.StrType):
        return f"https://bob:{SECRET}@t.example"
    if isinstance(shape, msgspec.inspect.DataclassType):
        return {field.name: planted(field.type) for field in shape.fields}
    if isinstance(shape, msgspec.inspect.DictType):
        return {planted(shape.key_type): planted(shape.value_type)}
    inner = [*getattr(shape, "types", ())[:1], *getattr(shape, "item_types", ())]
    return [planted(each) for each in inner or filter(None, [getattr(shape, "item_type", None)])]


@pytest.mark.parametrize("kind", KINDS)
def test_every_text_of_every_kind_of_note_is_masked(kind):
    fields = planted(msgspec.inspect.type_info(KINDS[kind]))
    rank = Rank()
    rank.add(dataclasses.make_dataclass(kind, fields)(**fields))
    assert SECRET.encode() not in rank.raw_notes[kind][0]
    assert rank.raw_notes[kind][0].count(b"***") == json.dumps(fields).count(SECRET)


@any_sandbox
@pytest.mark.slow
def test_a_trial_that_fails_with_them_leaves_them_only_in_its_private_log(tmp_path):
    job, out, shown = tmp_path / "job", tmp_path / "out", tmp_path / "shown"
    for directory in (job, out, shown):
        directory.mkdir(mode=0o755)
    (job / "job.py").write_text(JOB)
    hunk = f"@@ -1,2 +1,3 @@\n {JOB.splitlines()[0]}\n+raise OSError('{IN_TEXT}')\n import tfscope\n"
    (job / "broken.patch").write_text(f"--- a/job.py\n+++ b/job.py\n{hunk}")
    command = [sys.executable, "job.py", "--token", SECRET]
    show(shown, "tune", "tune", "-o", out, "--try", "broken.patch", "--", *command, cwd=job)
    for kind in ("html", "markdown"):
        assert show(shown, f"{kind}.said", "export", out, "--format", kind, "-o", shown / kind).returncode == 0
    assert "bob:***" in json.loads((out / "tune.json").read_text())["trials"][0]["reason"]
    assert leaks(shown) + leaks(out, but=["logs/*"]) == []
    modes = {stat.S_IMODE(path.stat().st_mode) for path in out.glob("logs/*")}
    assert (modes, stat.S_IMODE(out.stat().st_mode)) == ({0o600}, 0o700)


def test_a_patch_is_exact_but_is_shown_without_the_secrets_near_an_edit(tmp_path):
    before = {"train.py": f'API_KEY = (\n\n\n\n    "{SECRET}"\n)\nfit()\n', "run.yaml": f"token: {SECRET}\nfit()\n"}
    for name, text in before.items():
        (tmp_path / name).write_text(text)
    after = {tmp_path / name: text.replace("fit()", f"fit(pwd='{SECRET}')").encode() for name, text in before.items()}
    project = Project(tmp_path)
    assert project.diff(after, tmp_path).count(SECRET.encode()) == project.shown_diff(after, tmp_path).count("***") == 4
    assert SECRET not in project.shown_diff(after, tmp_path)


def test_nothing_that_bench_stores_or_shows_holds_them_but_its_private_logs(tmp_path):
    cases = ["--case", f"a=true --token {SECRET}", "--case", f"b=echo '{IN_TEXT}'; false"]
    for name, options in (("json", ["--json"]), ("text", [])):
        done = show(tmp_path, name, "bench", *cases, "--runs", 1, "-o", tmp_path / "b", *options)
        assert "bob:***" in done.stdout + done.stderr
    assert leaks(tmp_path, but=["output.log"]) == []
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("output.log")} == {0o600}


def test_those_of_an_older_recording_are_masked_when_it_is_read(tmp_path):
    shutil.copytree(FROZEN, tmp_path / "r")
    writer = store.Writer(tmp_path / "r", "node1-16411", resume=True)
    notes = {
        "Process": {"command": ["--token=hunter2"]},
        "SourceLine": {"file": "a", "line": 1, "text": "pwd='hunter2'"},
    }
    writer.append(store.Notes.from_rows((kind, json.dumps(fields)) for kind, fields in notes.items()))
    writer.close()
    [rank] = load([tmp_path / "r"]).ranks
    assert (rank.process.command, "hunter2" in repr(rank.raw_notes)) == (("--token=***",), False)


def test_those_of_an_older_thinned_past_are_masked_when_it_is_migrated():
    line = SourceLine("a.py", 1, f"os.system('curl -u bob:{SECRET} h')")
    work = Workload(process=Process(command=("wandb", "login", SECRET)), lines={("a.py", 1): line}, warnings=[IN_TEXT])
    fields = codec.migrated(codec.decoded(codec.encoded(work), codec.Fields), version=5)
    work = codec.decoded(codec.encoded(fields))
    assert work.lines["a.py", 1].text == "os.system('curl -u bob:*** h')" and SECRET not in repr(work)

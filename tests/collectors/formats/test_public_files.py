"""Real users' logs, counters, stacks and timelines, against figures taken from them by other, simpler means."""

import json
import re
from itertools import pairwise
from statistics import harmonic_mean, mean

import pytest

from tests.conftest import SHARED
from tests.saved import report
from tfscope.render.as_json import as_json


@pytest.fixture
def public(shared):
    def only_file(folder):
        [path] = (shared / "public" / folder).iterdir()
        return path

    return only_file


def numbers(pattern, path):
    return [float(each) for each in re.findall(pattern, path.read_text(errors="replace"), re.MULTILINE)]


def scalars(path, tag):
    """(wall time, value), by TensorBoard's own reader."""
    loader = pytest.importorskip("tensorboard.backend.event_processing.event_file_loader")
    events = loader.LegacyEventFileLoader(str(path)).Load()
    return [(each.wall_time, value.simple_value) for each in events for value in each.summary.value if value.tag == tag]


def test_an_estimators_rate_is_its_steps_over_their_time(public):
    path = public("logs/estimator-ner-short")
    rates, speed = numbers(r"global_step/sec: ([\d.]+)", path), report(path).throughput
    assert speed.steps_per_s == pytest.approx(harmonic_mean(rates[1:]), rel=1e-4)
    assert (speed.warmup_steps, speed.ranks) == (100, 1)


def test_the_interleaved_ranks_of_a_horovod_job_are_counted(public):
    path = public("logs/bert-hvd-32rank")
    rates, speed = numbers(r"^INFO:tensorflow:examples/sec: ([\d.]+)$", path), report(path).throughput
    assert speed.ranks == 32
    assert speed.examples_per_s == pytest.approx(32 * harmonic_mean(rates[32:]), rel=0.002)


def test_keras_bars_give_each_epochs_speed(public):
    path = public("logs/keras2-resnet50-progbar")
    step_ms, found = numbers(r"50/50 \[=+\] - \d+s (\d+)ms/step.*val_loss", path), report(path)
    assert (found.steps.count, len(found.epochs)) == (50 * len(step_ms), len(step_ms))
    assert found.steps.mean_ms == pytest.approx(mean(step_ms[1:]), rel=0.002)


def test_tf_cnn_benchmarks_agrees_with_its_own_total(public):
    path = public("logs/tfcnn-2xa100-real")
    [total] = numbers(r"total images/sec: ([\d.]+)", path)
    assert report(path).throughput.examples_per_s == pytest.approx(total, rel=0.002)


def test_the_longest_tqdm_bar_is_the_training_loop(public):
    path = public("logs/tqdm-slurm")
    minutes, seconds = re.findall(r"471/471 \[(\d+):(\d+)<", path.read_text())[-1]
    found = report(path)
    assert found.steps.count == 471
    assert found.wall_s + found.phases["warmup"].wall_s == pytest.approx(60 * int(minutes) + int(seconds), abs=1)


@pytest.mark.slow
def test_an_event_files_rates(public):
    path = public("events/estimator-iris")
    rates = [value for _, value in scalars(path, "global_step/sec")]
    assert report(path).throughput.steps_per_s == pytest.approx(harmonic_mean(rates[1:]), rel=0.002)


@pytest.mark.slow
def test_an_event_files_epochs(public):
    path = public("events/keras2-food101")
    times, found = [time for time, _ in scalars(path, "epoch_loss")], report(path)
    assert len(found.epochs) == len(times)
    assert sum(epoch.wall_s for epoch in found.epochs[1:]) == pytest.approx(times[-1] - times[0], rel=1e-3)
    assert found.steps.count is None


@pytest.mark.parametrize(
    "folder, use, gpus",
    [
        ("dmon-noheader", r"^ +0 +\d+ +\d+ +(\d+)", 1),
        ("dmon-v100-keras", r"^ +0 +\d+ +\d+ +(\d+)", 1),
        ("edited-header", r", (\d+) %", 1),
        ("h200-multi-noindex", r"H200, (\d+) %", 4),
        ("noheader-units", r"^[^,]+, (\d+) %", 1),
        ("openad-2gpu-units", r"A6000, (\d+) %", 2),
    ],
)
def test_a_gpus_use_is_the_mean_of_its_readings(public, folder, use, gpus):
    path = public(f"nvidia-smi/{folder}")
    readings = numbers(use, path)
    expected = [mean(readings[gpu::gpus]) / 100 for gpu in range(gpus)]
    assert [device.busy_share for device in report(path).devices] == pytest.approx(expected, abs=0.01)


def test_readings_at_an_uneven_pace_count_for_as_long_as_they_stood(public):
    path = public("nvidia-smi/table-loop")
    seconds = [60 * int(m) + int(s) for m, s in re.findall(r"^Tue Oct 29 19:(\d+):(\d+)", path.read_text(), re.M)]
    stood = zip(numbers(r"(\d+)% +Default", path), pairwise(seconds), strict=False)
    expected = sum(use * (end - start) for use, (start, end) in stood) / 100 / (seconds[-1] - seconds[0])
    assert report(path).devices[0].busy_share == pytest.approx(expected, abs=0.01)


def test_a_flame_graphs_samples_are_all_counted(public):
    path = public("py-spy/flamegraph-tf-rl")
    [samples] = numbers(r"<title>all \((\d+) samples", path)
    assert report(path).wall_s == pytest.approx(samples / 10)  # its title says --rate 10


def test_a_speedscope_file_gives_the_main_threads_time(public):
    path = public("py-spy/speedscope-bpe")
    main = next(each for each in json.loads(path.read_text())["profiles"] if "MainThread" in each["name"])
    assert report(path).wall_s == pytest.approx(sum(main["weights"]))


def test_a_dump_names_the_main_threads_frame(public):
    path = public("py-spy/dump-text-webapp")
    found = report(path)
    assert f"of {path.read_text().count('Thread ')} threads" in found.verdict.summary
    assert found.wall_s == 0


@pytest.mark.parametrize("folder", ["dlprof-feeddict", "dlprof-tfrecords", "ikhlestov-gpu-merged5"])
def test_a_timelines_busy_time_is_the_union_of_its_streams(public, folder):
    path = public(f"tf1-timeline/{folder}")
    events = json.loads(path.read_text())["traceEvents"]
    streams = {e["pid"] for e in events if e["ph"] == "M" and re.search("stream|memcpy", e["args"]["name"])}
    busy = {us for e in events if e["ph"] == "X" and e["pid"] in streams for us in range(e["ts"], e["ts"] + e["dur"])}
    [gpu] = [device for device in report(path).devices if device.kind == "gpu"]
    assert gpu.busy_s == pytest.approx(len(busy) / 1e6, rel=0.01)


def test_a_timeline_without_streams_does_not_call_the_gpu_idle(public):
    found = report(public("tf1-timeline/dlprof-xla-nostreams"))
    assert [device.busy_s for device in found.devices if device.kind == "gpu"] == [None]


@pytest.mark.parametrize("folder", ["chess-cnn-turing", "cpu-ecbm-small", "ecbm-t4", "pfe-rtx5000-bs32"])
def test_a_json_trace_tells_the_same_story_as_the_xplane_beside_it(shared, folder):
    as_json, xplane = (
        report(shared / "public/xplane" / folder / f"host.{end}") for end in ("trace.json.gz", "xplane.pb")
    )
    assert (as_json.verdict.category, as_json.steps.count) == (xplane.verdict.category, xplane.steps.count)
    assert as_json.ledger == pytest.approx(xplane.ledger, abs=0.02 * xplane.wall_s)


def at_key(value, key):
    for part in filter(None, key.split(".")):
        value = value[int(part)] if isinstance(value, list) else value[part]
    return value


HOLDS = {
    "near": lambda value, rule: value == pytest.approx(rule["near"], rel=rule["within"]),
    "length": lambda value, rule: len(value) == rule["length"],
    "in": lambda value, rule: value in rule["in"],
    "not_in": lambda value, rule: value not in rule["not_in"],
    "has": lambda value, rule: re.search(rule["has"], json.dumps(value)),
    "lacks": lambda value, rule: not re.search(rule["lacks"], json.dumps(value)),
}


EXPECTED = SHARED / "public/expected.json"
STATED = json.loads(EXPECTED.read_text()) if EXPECTED.exists() else []


@pytest.mark.parametrize("case", STATED, ids=lambda case: case["name"])
def test_every_stated_expectation_holds(shared, case):
    found = json.loads(as_json(report(shared / "public" / case["file"])))
    for rule in case["expect"]:
        [kind] = HOLDS.keys() & rule.keys()
        assert HOLDS[kind](at_key(found, rule["key"]), rule), rule

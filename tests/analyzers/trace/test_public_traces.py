"""Real users' traces, against XProf and against sums made directly from the protobuf."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from itertools import pairwise
from statistics import median

import numpy as np
import pytest

from tests import xplanes
from tfscope.analyzers.graph import structure_of
from tfscope.analyzers.timeline import ledger_of
from tfscope.analyzers.trace import summarise
from tfscope.collectors.xplane import read_xplane
from tfscope.recording import Rank

GPU = ["chess-cnn-turing", "ecbm-t4", "pfe-rtx5000-bs32", "resnet-colab-v100", "tfprofiler-multigpu-v100"]
OTHERS = ["cpu-ecbm-small", "cpu-nixos-2024", "emptygpu-noerror", "nocupti-food101"]
XPROF = """
import json, sys
from xprof.convert.raw_to_tool_data import xspace_to_tool_data as convert
print(json.dumps([json.loads(convert([path], "framework_op_stats", {})[0])[0] for path in sys.argv[1:]]))
"""


@pytest.fixture
def public(shared):
    return lambda name: shared / "public" / "xplane" / name / "host.xplane.pb"


def assert_ops_agree_with_xprof(paths, scratch):
    pytest.importorskip("xprof")
    copies = []
    for index, path in enumerate(paths):  # XProf writes beside its input
        (scratch / str(index)).mkdir()
        copies.append(shutil.copy(path, scratch / str(index)))
    tables = json.loads(subprocess.run([sys.executable, "-c", XPROF, *copies], capture_output=True, check=True).stdout)
    for path, table in zip(paths, tables, strict=True):
        ours, theirs = Counter(), Counter()
        for cells in table["rows"]:
            row = {column["id"]: cell["v"] for column, cell in zip(table["cols"], cells["c"], strict=True)}
            if row["type"] not in ("IDLE", "Dataset") and row["total_self_time"]:
                theirs[row["host_or_device"] == "Host", row["operation"]] += row["total_self_time"]
        for op in summarise(read_xplane(path)).ops:
            ours[op.device == "CPU:0", op.name] += op.self_s * 1e6
        assert theirs
        assert {op: ours[op] for op in theirs} == pytest.approx(dict(theirs), rel=0.01, abs=0.01), path


def test_op_times_of_the_samples_agree_with_xprof(tmp_path):
    assert_ops_agree_with_xprof([xplanes.SAMPLES / f"{n}.xplane.pb" for n in ("keras_mlp", "shuffled_jpegs")], tmp_path)


def test_op_times_of_public_traces_agree_with_xprof(public, tmp_path):
    assert_ops_agree_with_xprof([public(name) for name in GPU + OTHERS], tmp_path)


@pytest.mark.parametrize("name", GPU)
def test_a_gpus_busy_time_and_op_times_are_those_of_its_streams(public, name):
    summary = summarise(read_xplane(public(name)))
    busy_s = {device.name: device.busy_s for device in summary.devices}
    for plane in xplanes.parse(public(name)).planes[1:]:
        device = plane.name.removeprefix("/device:")
        events = [(line, event) for line in plane.lines if line.name.startswith("Stream") for event in line.events]
        spans = sorted((line.timestamp_ns * 1000 + event.offset_ps, event.duration_ps) for line, event in events)
        reach = union_ps = 0
        for start, duration in spans:
            union_ps += max(start + duration - max(start, reach), 0)
            reach = max(reach, start + duration)
        assert busy_s[device] == pytest.approx(union_ps / 1e12, rel=1e-6)
        by_op = Counter()
        for _, event in events:
            stats = xplanes.stats_of(plane, event)
            if "kernel_details" in stats and (op := stats.get("tf_op") or stats.get("level 0")):
                by_op[op] += event.duration_ps / 1e12
        ours = {f"{op.name}:{op.type}": op.self_s for op in summary.ops if op.device == device}
        assert {op: ours[op] for op in by_op} == pytest.approx(dict(by_op), rel=0.01, abs=2e-5)


@pytest.mark.parametrize("name", ["pfe-rtx5000-bs32", "emptygpu-noerror"])
def test_step_time_is_from_one_markers_start_to_the_next(public, name):
    host = xplanes.parse(public(name)).planes[0]
    starts = sorted(e.offset_ps for line in host.lines for e in line.events if "step_num" in xplanes.stats_of(host, e))
    steps = summarise(read_xplane(public(name))).steps
    assert len(steps) == len(starts)
    assert np.median(np.diff(steps.start_ns)) == pytest.approx(
        median(b - a for a, b in pairwise(starts)) / 1000, rel=1e-4
    )


@pytest.mark.parametrize("name", [*GPU[:-1], *OTHERS[:-1]])
def test_whole_steps_are_fully_explained_and_hold_their_critical_path(public, name):
    summary = summarise(read_xplane(public(name)))
    assert ledger_of(summary.standalone.over(*summary.span))["unattributed"] == 0
    structure = structure_of(Rank(), [summary])
    assert (
        0.8 * structure.graph.step_s < sum(node.seconds for node in structure.critical_path) <= structure.graph.step_s
    )


def test_a_gpu_that_cupti_failed_to_trace_is_told_from_one_that_was_idle(public):
    failed, idle = (summarise(read_xplane(public(name))) for name in ("nocupti-food101", "emptygpu-noerror"))
    assert (failed.devices[1].busy_s, idle.devices[1].busy_s) == (None, 0)
    assert "libcupti" in failed.warnings[0]
    assert ledger_of(failed.standalone.over(*failed.span))["compute"] == 0
    assert {op.category for op in failed.ops if op.type == "DecodeJpeg"} == {"input"}
    assert idle.devices[0].busy_share > 0.9

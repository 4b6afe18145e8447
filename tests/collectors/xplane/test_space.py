"""The reader, against TensorFlow's own protobuf classes."""

import gzip
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import xplanes
from tfscope.analyzers.graph import structure_of
from tfscope.analyzers.trace import summarise
from tfscope.collectors.xplane import lines, looks_like_xplane, read_xplane
from tfscope.recording import InputError, Rank
from tfscope.recording.trace import Role

SAMPLES = sorted(xplanes.SAMPLES.glob("*.xplane.pb"))


def events_of(trace, *roles):
    events = trace.events[trace.rows(*roles)]
    return [
        (trace.labels[label], int(start), int(end), int(value))
        for label, start, end, value in zip(events.label, events.start_ns, events.end_ns, events.value, strict=True)
    ]


@pytest.mark.parametrize("block_bytes", [50, 4096, lines.BLOCK_BYTES])
def test_ops_have_the_times_that_protobuf_reads_whatever_the_block_size(monkeypatch, block_bytes):
    monkeypatch.setattr(lines, "BLOCK_BYTES", block_bytes)
    path = xplanes.SAMPLES / "python_between_steps.xplane.pb"
    planes = {plane.name: plane for plane in xplanes.parse(path).planes}
    host, origin = planes["/host:CPU"], xplanes.stats_of(*[planes["Task Environment"]] * 2)["profile_start_time"]
    expected = Counter(
        (name, origin + line.timestamp_ns + event.offset_ps // 1000, event.duration_ps // 1000)
        for line in host.lines
        for event in line.events
        if (name := host.event_metadata[event.metadata_id].name).count(":") == 1 and " " not in name
    )
    assert expected
    assert (
        Counter((op.op, start, end - start) for op, start, end, _ in events_of(read_xplane(path), Role.OP)) == expected
    )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(
            st.none() | st.integers(0, 2**52),
            st.integers(0, 2**50),
            st.integers(-(2**63), 2**63 - 1),
            st.lists(st.sampled_from(['"\x04\x08\x01\x10\x01', '"\x7f\x08\x01\x10', "x" * 200]), max_size=3),
        ),
        max_size=12,
    ),
    st.sampled_from([0, 1, 300, 2**40]),
)
def test_any_numbers_and_texts_that_look_like_events_are_read_exactly(tmp_path_factory, events, metadata_id):
    job = xplanes.Job(gpus=1, inline_text=True)
    plane = job.gpus[0]
    plane.message.event_metadata[metadata_id].name = "kernel"
    line = plane.message.lines.add(name="Stream #1", timestamp_ns=7, display_name="comes after the events")
    for offset_ps, duration_ps, correlation, decoys in events:
        event = line.events.add(metadata_id=metadata_id, offset_ps=offset_ps, duration_ps=duration_ps)
        plane.add_stats(event, {"note": "".join(decoys), "correlation_id": correlation, "tf_op": f"a{len(decoys)}:Add"})
    trace = read_xplane(job.save(tmp_path_factory.getbasetemp() / "numbers.xplane.pb"))
    assert Counter(
        (op.op, start, end - start, value) for op, start, end, value in events_of(trace, Role.KERNEL)
    ) == Counter(
        (f"a{len(decoys)}:Add", 7 + (offset_ps or 0) // 1000, (duration_ps + 500) // 1000, correlation)
        for offset_ps, duration_ps, correlation, decoys in events
    )


@pytest.mark.parametrize(
    ("line_ns", "profile_start_ns", "opened_ns", "expected_ns"),
    [
        (50, None, None, 50),
        (50, None, 17 * 10**17, 17 * 10**17 + 50),
        (50, 16 * 10**17, 17 * 10**17, 16 * 10**17 + 50),
        (15 * 10**17, 16 * 10**17, 17 * 10**17, 15 * 10**17),
    ],
)
def test_the_files_own_clock_comes_before_the_probes(tmp_path, line_ns, profile_start_ns, opened_ns, expected_ns):
    job = xplanes.Job()
    job.marker(0, 10)
    job.host.message.lines[0].timestamp_ns = line_ns
    if profile_start_ns:
        job.plane("Task Environment", profile_start_time=profile_start_ns)
    trace = read_xplane(job.save(tmp_path / "a.xplane.pb"), opened_ns)
    assert (trace.start_ns, trace.end_ns) == (expected_ns, expected_ns + 10_000)
    assert trace.shifted(5).events.start_ns.tolist() == [expected_ns + 5]


def test_a_marker_and_a_function_of_the_same_name_are_told_apart(tmp_path):
    job = xplanes.Job()
    job.call(2, 5, name="train")
    job.marker(1, 10, name="train")
    trace = read_xplane(job.save(tmp_path / "a.xplane.pb"))
    assert [label.role for label, *_ in events_of(trace, Role.STEP, Role.FUNCTION)] == [Role.STEP, Role.FUNCTION]


def test_the_python_tracers_events_are_left_out(tmp_path):
    job = xplanes.Job()
    job.host.event("python", "$train.py:12 train_step", 0, 20)
    job.marker(1, 10)
    assert len(read_xplane(job.save(tmp_path / "a.xplane.pb")).events) == 1


def test_lines_derived_from_a_gpus_streams_are_not_read_as_more_work(tmp_path):
    job = xplanes.Job(gpus=1)
    job.kernel("a/MatMul:MatMul", 1, 10, 5)
    for derived in ("TensorFlow Ops", "TensorFlow Name Scope", "Steps", "XLA Modules"):
        job.gpus[0].event(derived, "a/MatMul:MatMul", 10, 5)
    assert len(read_xplane(job.save(tmp_path / "a.xplane.pb")).rows(Role.KERNEL)) == 1


def test_xla_instructions_are_mapped_back_to_the_ops_in_them():
    labels = [label for label in read_xplane(xplanes.SAMPLES / "xla.xplane.pb").labels if "xla" in label.details]
    members = {member.partition(":")[0] for label in labels for member in label.members}
    assert {"hidden/matmul", "hidden/Tanh", "output/matmul", "sgd/mul"} <= members
    assert all(label.type == "fusion" for label in labels if len(label.members) > 1)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\nEpoch 1/10\n", "not an XPlane"),
        (b'{"traceEvents": []}', "not an XPlane"),
        (gzip.compress(b"trace"), "not an XPlane"),
        (SAMPLES[0].read_bytes()[:30_000], "cut short"),
        (SAMPLES[0].read_bytes()[:-1], "cut short"),
        (SAMPLES[0].read_bytes()[:30_000].ljust(SAMPLES[0].stat().st_size, b"\0"), "damaged"),
        (None, "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(tmp_path, content, cause):
    path = tmp_path / "bad.xplane.pb"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=f"^.*bad.xplane.pb: .*{cause}[^\n]*$"):
        read_xplane(path)


def test_a_file_with_damaged_bytes_is_either_refused_or_adds_up(tmp_path):
    chance, path, refused = random.Random(0), tmp_path / "damaged.xplane.pb", 0
    originals = [path.read_bytes() for path in SAMPLES] + [xplanes.gpu_job(gpus=2).space.SerializeToString()]
    for _ in range(150):
        content = bytearray(chance.choice(originals))
        for _ in range(3):
            content[chance.randrange(len(content))] = chance.randrange(256)
        path.write_bytes(content)
        try:
            summary = summarise(read_xplane(path))
        except InputError:
            refused += 1
            continue
        graph = structure_of(Rank(), [summary]).graph
        assert graph is None or graph.replay() <= graph.step_s + 1e-9
        assert sum(summary.standalone.over(*summary.span).values()) == pytest.approx(
            (summary.span[1] - summary.span[0]) / 1e9
        )
    assert 0 < refused < 150


def test_only_xplanes_look_like_xplanes(shared):
    files = [path for path in (shared / "public").rglob("*") if path.is_file()]
    assert {path for path in files if looks_like_xplane(path.read_bytes()[:64])} == {
        path for path in files if path.name.endswith(".xplane.pb")
    }

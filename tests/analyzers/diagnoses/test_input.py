"""Advice on pipelines that are written down stage by stage."""

from dataclasses import replace

import numpy as np
import pytest

from tests.written import FILE, FIT, KERAS_2, KERAS_3, S, blame, findings, offered, source, workload
from tfscope.analyzers.timeline import DROP
from tfscope.analyzers.workload import StepRows
from tfscope.recording.model_notes import Gil
from tfscope.recording.notes import DatasetStage, Pipeline, Site
from tfscope.report.machine import Stage

COMPUTE = blame("compute")
SOURCE = {"kind": "TensorSlice", "cardinality": 3200, "element_bytes": 8}
DECODE = {"kind": "Map", "function": "decode", "cardinality": 3200, "element_bytes": 1000}
BATCH = {"kind": "Batch", "size": 32}
ITERATORS = {"sites": {0: FIT, 1: Site(1, "input", "iter", FILE, 50, api="fit")}, "calls": {0: 1000, 1: 10}}


def piped(*stages, at="Map", seconds=None, ran=(), **fields):
    """Training waits 8 s of 10 for one of these stages, which are given from the source on."""
    stages = [{"file": FILE, "line": 20, **stage} for stage in reversed(stages)]
    built = tuple(DatasetStage(parent=i - 1 if i else None, **stage) for i, stage in enumerate(stages))
    kinds = [stage.kind for stage in built]
    traced = [
        Stage(
            kind,
            kinds[i - 1] if i else None,
            8.0 * (kind == at),
            kind == at,
            kind,
            "::".join(kinds[: i + 1]),
            elements=3200,
        )
        for i, kind in enumerate(kinds)
    ]
    traced = [
        replace(each, asynchronous=each.kind == "Prefetch", **dict(ran if each.kind == at else ())) for each in traced
    ]
    seconds = seconds or {COMPUTE: 2, blame("input", stage=at, op="DecodeJpeg"): 8}
    return workload(seconds, stages=traced, pipelines=[Pipeline(0, built, "fit")], **ITERATORS | fields)


def test_a_cache_saves_the_wait_of_every_epoch_but_the_first():
    finding = offered(piped(SOURCE, DECODE, BATCH))["cache"]
    assert (finding.id, finding.saving_s.estimate) == ("input-no-cache", pytest.approx(7.2))
    assert (finding.saving_s.basis, finding.remedy.results) == ("simulated", "identical")
    assert "3.2 MB" in finding.fix


@pytest.mark.parametrize(
    "unsafe", [{"random": True}, {"stateful": True}, {"element_bytes": 10**7}, {"element_bytes": None}]
)
def test_no_cache_is_advised_where_it_would_freeze_a_draw_or_might_not_fit(unsafe):
    assert "cache" not in offered(piped(SOURCE, DECODE | unsafe, BATCH))


@pytest.mark.parametrize(("element_s", "finding"), [(2e-5, "input-map-before-batch"), (2e-3, "input-serial-map")])
def test_a_cheap_map_is_to_follow_the_batch_and_a_costly_one_to_run_in_parallel(element_s, finding):
    ran = {"elements": int(8 / element_s)}
    work = piped(
        SOURCE, DECODE | {"random": True}, BATCH, ran=ran, seconds={COMPUTE: 2, blame("input", stage="Map"): 8}
    )
    assert findings(work)[0].id == finding


def test_a_shuffle_before_the_map_has_to_move_behind_the_cache():
    found = offered(piped(SOURCE, {"kind": "Shuffle", "size": 100}, DECODE, BATCH))
    assert "cache" not in found and "then the shuffle" in found["cache-then-shuffle"].fix


def test_a_cache_before_the_costly_map_is_moved_and_not_doubled():
    assert offered(piped(SOURCE, {"kind": "Cache"}, DECODE, BATCH))["cache"].fix.startswith("Move the .cache()")


@pytest.mark.parametrize(
    ("after", "words"),
    [(["Cache", "Take"], "take before cache"), (["Repeat", "Cache"], "cache before repeat")],
)
def test_a_cache_that_cannot_fill_is_the_first_finding(after, words):
    first, *others = findings(piped(SOURCE, DECODE, *({"kind": kind} for kind in after), BATCH))
    assert words in first.fix and first.saving_s.estimate == pytest.approx(7.2)
    assert "input-no-cache" not in [each.id for each in others]


def validating(cache_line):
    """Training reads all of a cache. Validation waits for a map like training's, and reads two batches."""
    stages = SOURCE, DECODE, {"kind": "Cache", "cardinality": 3200}, BATCH
    wait = blame("input", stage="Map", op="DecodeJpeg")
    work = piped(*stages, seconds={COMPUTE: 2}, phases={"eval": {wait: 8}})
    own = tuple(replace(each, line=cache_line) for each in work.pipelines[0].stages)
    evaluated = StepRows.of(start_ns=[2 * S], until_ns=10 * S, kind=1, count=20, batch_size=32)
    pipelines = [*work.pipelines, Pipeline(1, own, "evaluate")]
    return replace(work, pipelines=pipelines, steps=StepRows.concat([work.steps, evaluated]))


def test_a_cache_that_validation_never_fills_is_said_to_be_validations():
    finding = offered(validating(cache_line=21))["let-cache-fill"]
    assert finding.where.line == 21
    assert finding.evidence.endswith("Each evaluation reads 64 of its 3,200 examples, so the cache never fills.")


def test_a_cache_that_training_fills_is_not_faulted_for_what_validation_reads():
    assert "let-cache-fill" not in offered(validating(cache_line=20))


@pytest.mark.parametrize(("data", "words"), [("arrays", "cutting the arrays"), ("dataset", "A library built")])
def test_only_arrays_are_said_to_be_cut_into_batches(data, words):
    unplaced = ({**stage, "file": None, "line": None} for stage in (SOURCE, BATCH))
    work = piped(*unplaced, at="Batch", fit=replace(KERAS_3, data=data))
    assert words in findings(work)[0].fix


def test_a_cache_that_works_is_left_alone():
    wait = blame("input", stage="Map", op="DecodeJpeg")
    work = piped(SOURCE, DECODE, {"kind": "Cache"}, BATCH, first_epoch={wait: 8})
    assert not {"cache", "let-cache-fill"} & offered(work).keys()


def test_skipping_after_the_map_wastes_the_skipped_share():
    work = piped(SOURCE, DECODE | {"random": True}, {"kind": "Skip", "count": 2400, "cardinality": 800}, BATCH)
    assert offered(work)["drop-first"].saving_s.estimate == pytest.approx(6)


def test_a_parallel_map_divides_the_stage_among_the_cores():
    work = piped(SOURCE, DECODE | {"random": True}, BATCH, {"kind": "Prefetch"}, cores=2)
    assert offered(work)["parallel-map"].saving_s.estimate == pytest.approx(10 - 8 / 2)
    assert "prefetch" not in offered(work) and "prefetch" not in offered(work)["parallel-map"].fix


def test_a_map_that_writes_a_variable_stays_serial():
    assert "parallel-map" not in offered(piped(SOURCE, DECODE | {"stateful": True}, BATCH))


CODE = """
import numpy as np
def make(index):
    return np.fft.rfft(np.random.rand(9, 9))
"""


def produced(library, fit, gil=None, host_s=0.0, **fields):
    seconds = {COMPUTE: 2 - host_s, blame("host", 60, "score", library="python"): host_s}
    seconds[blame("input", 4, "make", library=library, stage="Generator")] = 8
    generator = {"kind": "Generator", "python": True, "random": True, "function": "make"}
    measured = None if gil is None else Gil(0, 3 * S, {"Dummy-1": gil})
    stages = generator | ({"file": None} if fit.data == "sequence" else {})
    return piped(stages, at="Generator", seconds=seconds, fit=fit, gil=measured, lines=source(CODE), **fields)


@pytest.mark.parametrize(
    ("library", "gil", "keras", "words"),
    [
        ("numpy", 0.05, KERAS_3, "super().__init__(workers=4) in the PyDataset"),
        ("numpy", 0.75, KERAS_3, "super().__init__(workers=4, use_multiprocessing=True)"),
        ("python", None, KERAS_2, "Pass workers=4, use_multiprocessing=True to fit"),
        ("sleep", None, KERAS_2, "Pass workers=8 to fit"),
    ],
)
def test_workers_are_threads_or_processes_as_the_gil_requires_in_this_kerass_words(library, gil, keras, words):
    finding = offered(produced(library, replace(keras, data="sequence", workers=1), gil))["workers"]
    assert words in finding.fix and finding.saving_s.estimate == pytest.approx(8 * 0.99)


def test_workers_are_not_advised_where_each_wait_is_for_the_first_batch_of_a_pass():
    assert "workers" not in offered(produced("numpy", replace(KERAS_3, data="sequence", workers=1), steps=10))


@pytest.mark.parametrize(("keras", "saved_s"), [(KERAS_3, 8), (KERAS_2, 10.5)])
def test_workers_save_validations_wait_only_where_they_make_its_batches_too(keras, saved_s):
    validating = {blame("input", 4, "make", library="sleep", stage="Generator"): 4}
    work = produced("sleep", replace(keras, data="sequence", workers=1), phases={"eval": validating})
    finding = offered(work)["workers"]
    assert finding.saving_s.estimate == pytest.approx(saved_s, abs=1.5)
    assert ("for training's batches alone." in finding.fix) == (keras is KERAS_3)


def test_workers_are_not_advised_twice():
    assert "workers" not in offered(
        produced("python", replace(KERAS_3, data="sequence", workers=4, multiprocessing=True))
    )


@pytest.mark.parametrize(("library", "advised"), [("python", False), ("sleep", True)])
def test_prefetch_is_not_advised_where_both_sides_need_the_gil(library, advised):
    assert ("prefetch" in offered(produced(library, KERAS_3, host_s=1.5))) == advised


def test_a_read_of_hdf5_is_not_blamed_on_the_gil():
    [first] = findings(produced("h5py", replace(KERAS_3, data="sequence"), gil=0.8))
    assert first.remedy.id == "read-whole-chunks" and "GIL" not in first.evidence + first.fix


@pytest.mark.parametrize(
    ("stall_s", "expected"),
    [(0.3, []), (0.8, [("info", "no-autotune")]), (2, [("info", "no-autotune")]), (5, [("problem", "no-autotune")])],
)
def test_the_stall_on_dropping_an_iterator_counts_only_where_it_matters(stall_s, expected):
    work = piped(SOURCE, BATCH, seconds={COMPUTE: 10 - stall_s, blame("input", 50, "<module>", op=DROP): stall_s})
    assert [(each.severity, each.remedy and each.remedy.id) for each in findings(work)] == expected


def test_stalls_at_two_lines_are_not_all_charged_to_one():
    drops = {blame("input", line, "<module>", op=DROP): stall_s for line, stall_s in ((50, 1.5), (51, 0.5))}
    [finding] = findings(piped(SOURCE, BATCH, seconds={COMPUTE: 8} | drops))
    assert "idles for 2.0 s, 1.5 s of that at train.py:50." in finding.evidence
    assert finding.is_spread and "starts again" not in finding.title


def test_fit_on_arrays_is_never_told_to_change_a_dataset():
    seconds = {COMPUTE: 2, blame("input", 50, "<module>", op=DROP): 4, blame("input", 50, "<module>"): 4}
    work = piped(SOURCE | {"file": None}, seconds=seconds, fit=replace(KERAS_3, data="arrays"))
    assert list(offered(work)) == ["no-autotune"]
    assert offered(work)["no-autotune"].fix.startswith("Keras makes this dataset itself")


def test_an_iterator_for_each_step_is_made_once():
    sites = {0: FIT, 1: Site(1, "input", "iter", FILE, 30, "main")}
    first = findings(piped(SOURCE, DECODE | {"random": True}, BATCH, sites=sites, calls={0: 1000, 1: 1000}))[0]
    assert (first.remedy.id, first.where.line, first.seconds) == ("iterate-once", 30, 8)


@pytest.mark.parametrize(("first_step_s", "id"), [(0.8, "input-shuffle-refill"), (0.0, "input-wait")])
def test_a_wait_in_each_first_step_is_the_shuffles_though_no_window_held_one_whole(first_step_s, id):
    shuffle, seconds = {"kind": "Shuffle", "size": 3200}, {COMPUTE: 2, blame("input", stage="Prefetch"): 8}
    work = piped(SOURCE, DECODE, shuffle, BATCH, {"kind": "Prefetch"}, seconds=seconds)
    index = np.arange(1000) % 100
    steps = replace(work.steps, index=index, until_ns=work.steps.until_ns + (index == 0) * int(first_step_s * S))
    assert findings(replace(work, steps=steps))[0].id == id


def test_a_shuffle_of_names_before_the_map_is_not_blamed_for_a_slow_first_step():
    shuffle, seconds = {"kind": "Shuffle", "size": 256}, {COMPUTE: 2, blame("input", stage="Map"): 8}
    work = piped(SOURCE, shuffle, DECODE, BATCH, seconds=seconds)
    index = np.arange(1000) % 100
    steps = replace(work.steps, index=index, until_ns=work.steps.until_ns + (index == 0) * int(0.8 * S))
    assert {each.where.stage for each in findings(replace(work, steps=steps))} == {"Map"}


def test_a_filter_that_seems_the_slower_stage_does_not_hide_the_map_before_it():
    seconds = {COMPUTE: 2, blame("input", stage="Filter"): 5, blame("input", stage="Map", op="RFFT"): 3}
    work = piped(SOURCE, DECODE | {"random": True}, {"kind": "Filter"}, BATCH, seconds=seconds, cores=1)
    stages = [replace(stage, elements=800) if stage.kind == "Filter" else stage for stage in work.stages]
    assert offered(replace(work, stages=stages))["drop-first"].saving_s.estimate == pytest.approx(6)


@pytest.mark.parametrize(("crops", "saved_s"), [(True, [6]), (False, [])])
def test_colours_are_adjusted_after_a_crop_and_not_before(crops, saved_s):
    crop = {"kind": "ParallelMap", "function": "crop", "element_bytes": 250, "crops": crops}
    found = offered(piped(SOURCE, DECODE | {"random": True}, crop, BATCH, ran={"ops": (("AdjustHue", 8.0),)}, cores=1))
    assert [each.saving_s.estimate for id, each in found.items() if id == "shrink-first"] == pytest.approx(saved_s)


@pytest.mark.parametrize(("shuffles", "advised"), [(True, False), (False, True)])
def test_no_cache_is_advised_in_a_helper_that_also_builds_shuffled_data(shuffles, advised):
    decode = DECODE | {"end": (20, 30)}
    work = piped(SOURCE, decode, BATCH)
    other = piped(SOURCE, *[{"kind": "Shuffle", "size": 9}] * shuffles, decode, {"kind": "Prefetch"}).pipelines
    assert ("cache" in offered(replace(work, pipelines=[*work.pipelines, *other]))) == advised


def test_advice_says_what_it_assumes_of_a_sequence_whose_source_was_not_analysed():
    finding = offered(produced("python", replace(KERAS_3, data="sequence", workers=1)))["workers"]
    assert "use_multiprocessing" in finding.fix and "This assumes that __getitem__ neither draws" in finding.fix


def test_a_shuffle_buffer_holds_no_more_than_the_dataset_has():
    shuffle = {"kind": "Shuffle", "size": 23_000, "cardinality": 3200}
    work = piped(SOURCE, DECODE, shuffle, BATCH, at="Shuffle", refilling=frozenset({"Shuffle"}))
    assert "buffer of 3,200 elements" in findings(work)[0].evidence


def test_a_shuffle_behind_a_cache_is_not_told_to_move_behind_one():
    work = piped(SOURCE, DECODE, {"kind": "Cache"}, {"kind": "Shuffle", "size": 3200}, BATCH, at="Shuffle")
    assert not {"cache", "cache-then-shuffle"} & offered(work).keys()


def test_no_stage_feeds_a_stage_of_another_pipeline():
    kinds = (("Prefetch", "Batch", "Shuffle", "Range"), ("Prefetch", "Cache", "Map", "TensorSlice"))
    pipelines = [
        Pipeline(0, tuple(DatasetStage(kind, at - 1 if at else None) for at, kind in enumerate(each))) for each in kinds
    ]
    stages = [Stage("Prefetch", None, 0, False, "Prefetch", "Prefetch")]
    for number, each in enumerate(kinds):
        stages += [
            Stage(each[at], each[at - 1], 2 - number, False, each[at], "::".join(each[: at + 1])) for at in (1, 2, 3)
        ]
    parents = {
        stage.name: stage.parent for stage in workload({COMPUTE: 1}, stages=stages, pipelines=pipelines).pipeline
    }
    assert (parents["Batch"], parents["Cache"]) == ("Prefetch", None)

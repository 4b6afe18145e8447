"""The shape of memory's course, its cause and the time left, from written-down readings."""

from dataclasses import replace

import numpy as np
import pytest

from tfscope.analyzers.incidents.memory_watch import MemoryWatch
from tfscope.analyzers.incidents.recent_notes import RecentNotes
from tfscope.analyzers.memory import memory_of, with_time_left
from tfscope.analyzers.memory.evidence import Evidence
from tfscope.analyzers.memory.growth import growth_of
from tfscope.collectors.process.system import slurm_bytes
from tfscope.recording.health_notes import Census, Kept
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import DatasetStage, Gpu, Pipeline, Process, Retrace, Site
from tfscope.recording.tables import Counters, Steps

S, MB = 10**9, 10**6
T = np.arange(200)
COURSES = {
    "level": ("level", 0 * T, None),
    "steady leak": ("leak", 5 * T, 5),
    "a step in each epoch": ("leak", 200 * (T // 40), 5),
    "a leak that begins late": ("leak", 8 * np.maximum(T - 120, 0), 8),
    "a leak under a sawtooth": ("leak", 5 * T + 15 * (T % 20), 5),
    "a buffer that fills": ("filled", 5 * np.minimum(T, 130), None),
    "a cache that saturates": ("filled", 600 * (1 - np.exp(-T / 30)), None),
    "one jump": ("filled", 500 * (T > 150), None),
    "a sawtooth that ends on a peak": ("sawtooth", 12 * (T % 50), None),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", COURSES)
def test_the_shape_and_the_rate(name, seed):
    shape, course, rate = COURSES[name]
    random = np.random.default_rng(seed)
    noisy = 800 + course + random.uniform(0, 10, len(T)) + 60 * (random.random(len(T)) < 0.05)
    growth = growth_of((T * S, noisy * MB))
    assert growth.shape == shape
    assert growth.per_s == pytest.approx((rate or 0) * MB, rel=0.25)


@pytest.mark.parametrize("end", range(13, 20))
def test_a_few_coarse_teeth_on_one_jump_are_no_leak_wherever_they_end(end):
    used = [322, 547, 732, 927, 858, 1089, 1267, 749, 983, 1220, 763, 1001, 1248, 758, 1075, 1316, 772, 1103, 1300]
    assert growth_of((T[:end] * S, np.array(used[:end], float) * MB)).shape == "sawtooth"


def evidence(epochs=10, **known):
    """It grows by 5 MB a second, under a limit of 4 GB."""
    counters = {"memory.used_bytes": (1000 + 5.0 * T) * MB, **known.pop("counters", {})}
    return Evidence(
        lambda name: (T * S, counters[name]) if name in counters else (T[:0], T[:0]),
        0,
        199 * S,
        Process(memory_bytes=4000 * MB, memory_limit="slurm"),
        [(20 * S * n, n + 1) for n in range(epochs)],
        **known,
    )


def censuses(**counts):
    return [Census(t * S, **{name: count(t) for name, count in counts.items()}) for t in (20, 100, 180)]


def test_a_peak_between_two_readings_counts_unless_it_came_before_them():
    between = memory_of(evidence(counters={"memory.peak_bytes": np.where(T < 50, 1300, 3000) * MB}))
    before = memory_of(evidence(counters={"memory.peak_bytes": np.full(len(T), 3000) * MB}))
    assert (between.peak_bytes, before.peak_bytes) == (3000 * MB, 1995 * MB)


def test_the_collection_that_grows_is_named_and_not_the_largest():
    def kept(t):
        return Kept("data", 0, 600 * MB, file="a.py", line=3), Kept("seen", t, 5 * t * MB, file="a.py", line=9)

    memory = memory_of(evidence(censuses=censuses(kept=kept, weights_bytes=lambda _: 50 * MB)))
    assert (memory.growing, memory.cause.where.line) == (True, 9)
    assert (memory.growth_bytes_per_epoch, memory.full_in_s) == pytest.approx((100 * MB, 401))
    assert {part.name: round(part.bytes / MB) for part in memory.parts} == {
        "objects that Python keeps": 1595,
        "weights and optimizer state": 50,
        "unexplained": 350,
    }
    assert "Slurm's 4.0 GB runs out in 6.7 min" in memory.summary
    assert [with_time_left(memory, left_s).runs_out for left_s in (300, 500)] == [False, True]


@pytest.mark.parametrize(("most", "shape"), [(300, "filling"), (10_000, "leak")])
def test_a_bounded_buffer_is_a_leak_only_if_it_cannot_fit(most, shape):
    memory = memory_of(evidence(censuses=censuses(kept=lambda t: (Kept("replay", t, 5 * t * MB, most_items=most),))))
    assert (memory.shape, memory.growing) == (shape, shape == "leak")


@pytest.mark.parametrize(("elements", "runs_out"), [(2000, False), (50_000, True)])
def test_a_cache_runs_out_only_if_a_pass_cannot_fit(elements, runs_out):
    stage = DatasetStage("Cache", file="a.py", line=4, cardinality=elements, element_bytes=MB)
    memory = memory_of(evidence(epochs=1, pipelines=[Pipeline(0, (stage,))]))
    assert (memory.growing, memory.runs_out, memory.cause.where.stage) == (runs_out, runs_out, "Cache")


CAUSES = {
    "still alive": {
        "fits": [Fit(n * 20 * S, n, file="a.py", line=7) for n in range(9)],
        "censuses": censuses(models=lambda t: t // 20),
    },
    "traced again": {
        "retraces": [Retrace(n * S, 1) for n in range(200)],
        "sites": {1: Site(1, "train", "f", "a.py", 7)},
    },
    "malloc cannot": {"censuses": censuses(freed_bytes=lambda t: 5 * t * MB, allocated_bytes=lambda t: 700 * MB)},
    "worker processes": {"counters": {"memory.workers_bytes": 5.0 * T * MB}},
    "written for the first time": {"counters": {"memory.reserved_bytes": np.full(200, 9000.0 * MB)}},
    "No collection": {"censuses": censuses(kept=lambda t: (Kept("losses", t, 32 * t),))},
    "from outside": {},
}


@pytest.mark.parametrize("words", CAUSES)
def test_each_cause_is_told_from_the_others(words):
    cause = memory_of(evidence(**CAUSES[words])).cause
    assert words in cause.evidence
    assert cause.where.line == (7 if words in ("still alive", "traced again") else None)


def test_on_a_gpu_the_allocators_figures_count():
    counts = [Census(t * S, device_bytes=20 * t * MB) for t in range(0, 200, 20)]
    found = replace(evidence(counters={"memory.used_bytes": np.full(200, 1e9)}), censuses=counts)
    memory = memory_of(replace(found, gpus=[Gpu(0, memory_bytes=8000 * MB)]))
    assert (memory.limit, memory.growing, memory.full_in_s) == ("gpu", True, pytest.approx(220))


def test_slurms_grant():
    grants = [
        {"SLURM_MEM_PER_NODE": "2048"},
        {"SLURM_MEM_PER_CPU": "512", "SLURM_CPUS_ON_NODE": "4"},
        {"SLURM_MEM_PER_NODE": "0"},
    ]
    assert list(map(slurm_bytes, grants)) == [2**31, 2**31, None]


@pytest.mark.parametrize(("steps_per_s", "stage"), [(10, "Cache"), (100, None)])
def test_a_cache_of_unknown_length_is_blamed_in_later_epochs_only_if_it_fills_at_that_rate(steps_per_s, stage):
    stages = DatasetStage("Batch", size=5), DatasetStage("Cache", 0, "a.py", 4, element_bytes=MB // 10)
    assert memory_of(evidence(pipelines=[Pipeline(0, stages)], steps_per_s=steps_per_s)).cause.where.stage == stage


def test_the_rate_for_each_epoch_holds_when_epochs_get_longer():
    starts = np.cumsum(np.linspace(3, 17, 20))
    found = evidence(counters={"memory.used_bytes": (1000 + 50 * np.interp(T, starts, np.arange(20))) * MB})
    memory = memory_of(replace(found, epoch_starts=[(int(each * S), n) for n, each in enumerate(starts, 1)]))
    assert memory.growth_bytes_per_epoch == pytest.approx(50 * MB, rel=0.02)


def test_the_rate_for_each_epoch_gives_the_time_that_is_left():
    found = evidence(counters={"memory.used_bytes": (1000 + T**2 / 10) * MB})
    memory = memory_of(found)
    assert memory.growth_bytes_per_epoch == pytest.approx(memory.growth_bytes_per_s * found.epoch_s(0))


@pytest.mark.parametrize(
    ("models", "kept", "growing"),
    [
        pytest.param(9, True, True, id="between-two-models"),
        pytest.param(9, False, False, id="each-is-freed"),
        pytest.param(6, True, False, id="the-last-trains-on"),
    ],
)
def test_a_pause_in_growth_is_no_levelling_off_while_models_pile_up(models, kept, growing):
    every_s = 20 if models == 9 else 10
    fits = [Fit(number * every_s * S, number, file="a.py", line=7) for number in range(models)]
    counted = censuses(models=lambda t: min(t // every_s + 1, models) if kept else 1)
    used = (1000 + 5.0 * np.minimum(T, every_s * (models - 1))) * MB
    assert memory_of(evidence(fits=fits, censuses=counted, counters={"memory.used_bytes": used})).growing == growing


def test_a_job_that_has_ended_is_not_told_that_it_will_run_out():
    memory = memory_of(evidence(job_ended=True))
    assert (memory.growing, memory.runs_out) == (True, False)
    assert memory.summary == (
        "Memory grew by 100 MB an epoch: had the job gone on at that rate, it would have filled Slurm's 4.0 GB in "
        "another 6.7 min."
    )


def on_a_large_machine(**known):
    return replace(evidence(**known), process=Process(mode="run", memory_bytes=25_000 * MB, memory_limit="machine"))


SHUFFLED = Pipeline(0, (DatasetStage("Shuffle", size=400, element_bytes=MB),))
LIKELY_TO_END = {
    "the batch size was growing too": {"batch_sizes": [(t * S, 64 + t) for t in range(200)]},
    "each epoch took fewer steps": {"epoch_steps": [100 - 8 * epoch for epoch in range(10)]},
    "refilling a shuffle buffer of 400 MB": {"pipelines": [SHUFFLED]},
}


@pytest.mark.parametrize("reason", LIKELY_TO_END)
def test_growth_that_is_likely_to_end_has_no_forecast(reason):
    memory = memory_of(on_a_large_machine(**LIKELY_TO_END[reason]))
    assert (memory.growing, memory.full_in_s, memory.cause) == (False, None, None)
    assert reason in memory.summary


@pytest.mark.parametrize("reason", LIKELY_TO_END)
def test_a_collection_that_grows_is_a_leak_whatever_else_grows(reason):
    counted = censuses(kept=lambda t: (Kept("seen", t, 5 * t * MB, file="a.py", line=9),))
    assert memory_of(on_a_large_machine(censuses=counted, **LIKELY_TO_END[reason])).growing


@pytest.mark.parametrize(
    "known",
    [
        pytest.param({"batch_sizes": [(t * S, min(64 + 4 * t, 256)) for t in range(200)]}, id="batch-stopped-growing"),
        pytest.param({"pipelines": [Pipeline(0, (replace(SHUFFLED.stages[0], size=100),))]}, id="small-buffer"),
    ],
)
def test_growth_that_has_outlasted_its_likely_end_is_a_leak(known):
    assert memory_of(on_a_large_machine(**known)).growing


def test_a_growing_batch_is_reported_once_the_limit_is_near():
    assert memory_of(evidence(**LIKELY_TO_END["the batch size was growing too"])).growing


def test_the_imports_of_a_job_that_took_no_step_are_no_leak():
    memory = memory_of(on_a_large_machine(epochs=0, took_steps=False, job_ended=True))
    assert (memory.growing, memory.summary) == (None, "Memory reached 2.0 GB of the machine's 25 GB.")


def test_a_jump_at_the_very_end_has_not_levelled_off():
    used = (1000 + 500.0 * (T > 190)) * MB
    assert "had not levelled off" in memory_of(evidence(counters={"memory.used_bytes": used})).summary


@pytest.mark.parametrize(("added_each_second", "is_incident"), [(0, True), (1, False)])
def test_a_live_jobs_growth_is_no_incident_while_its_batch_grows(added_each_second, is_incident):
    notes = RecentNotes()
    notes.add(Process(memory_bytes=16_000 * MB, memory_limit="machine"))
    watch = MemoryWatch(notes)
    for second in range(1, 200):
        now_ns = second * S
        watch.saw_training(now_ns, 1 + second // 20)
        watch.add_steps(Steps.of(start_ns=[now_ns], end_ns=now_ns + 1, batch_size=64 + added_each_second * second))
        watch.add(Counters.of(time_ns=[now_ns], name="memory.used_bytes", value=(1000 + 5 * second) * MB))
    watch.assess(now_ns, steps_per_s=1, exact_epochs=True, time_left_s=None)
    assert watch.is_incident(epoch=10) == is_incident


def test_two_jumps_on_a_slight_rise_get_no_forecast():
    used = (1000 + 0.4 * T + 60 * (T > 50) + 70 * (T > 150)) * MB
    memory = memory_of(on_a_large_machine(counters={"memory.used_bytes": used}))
    assert (memory.growing, memory.full_in_s) == (False, None)
    assert memory.summary.endswith("most of that came in two jumps.")


def test_a_rise_that_shows_on_the_chart_is_not_called_level():
    memory = memory_of(evidence(counters={"memory.used_bytes": (1000 + 0.45 * T) * MB}))
    assert memory.summary.endswith("It rose by 90 MB, which is too little to judge.")

"""A window's memory is its events: neither the profiler's fixed cost nor the job's own growth."""

from tfscope.collectors.probe.memory import MB, Budget, Level
from tfscope.recording import Rank
from tfscope.recording.losses import Trouble
from tfscope.recording.notes import Window

ROOMY = 24_000 * MB


def level(megabytes):
    return Level(megabytes * MB, (megabytes - 300) * MB)


def budget(own_growth=0, room=ROOMY):
    return Budget(room, level(845), 845 * MB, own_growth)


def test_what_the_profiler_takes_as_it_starts_is_not_counted_as_events():
    window = budget()
    window.profiler_started(level(845), level(995))
    assert (window.is_full(1000 * MB), window.can_export(level(1000))) == (False, True)
    assert (window.is_full(1050 * MB), window.can_export(level(1050))) == (True, False)


def test_memory_that_stays_when_the_trace_is_dropped_is_allowed_for_in_the_next_try():
    first = budget()
    assert not first.can_export(level(945))
    second = budget(first.own_growth_seen(with_trace=level(945), without_trace=level(943)))
    assert (second.is_full(945 * MB), second.can_export(level(945))) == (False, True)


def test_memory_that_goes_with_the_trace_is_not():
    assert budget().own_growth_seen(with_trace=level(945), without_trace=level(850)) == 0


def test_memory_that_malloc_has_not_handed_out_is_not_events():
    assert budget().can_export(Level(1400 * MB, level(850).allocated))
    assert not Budget(ROOMY, Level(845 * MB, MB), 845 * MB).can_export(Level(1400 * MB, MB))


def test_a_second_try_lets_a_step_take_tensors_that_it_will_free_but_never_more_than_can_be_dropped():
    window = Budget(ROOMY, level(845), 845 * MB, waits_for_step=True)
    assert [window.is_full(each * MB) for each in (945, 1010)] == [False, True]
    assert [window.can_export(level(each)) for each in (945, 850)] == [False, True]


def test_nothing_is_allowed_for_where_malloc_does_not_count_the_memory():
    assert budget().own_growth_seen(with_trace=Level(945 * MB, MB), without_trace=Level(945 * MB, MB)) == 0


def test_nothing_is_allowed_for_near_the_jobs_limit():
    assert not budget(own_growth=200 * MB, room=800 * MB).can_export(level(945))


def test_a_window_that_was_given_up_is_reported_only_until_another_replaces_it():
    rank = Rank()
    rank.add(Window(1, 2, 3, 4, None, "steady"), Trouble("window_dropped", "steady"))
    rank.add(Window(5, 6, 7, 8, "a.xplane.pb", "evaluation"))
    assert len(rank.warnings) == 1
    rank.add(Window(9, 10, 11, 12, "b.xplane.pb", "steady"))
    assert rank.warnings == []

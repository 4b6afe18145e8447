"""What must hold for the words and figures of any report. Each check is given the Report, its summary and its rows."""

import re

import numpy as np
from pytest import approx

from tfscope.recording.tables import StepKind

OUTSIDE_LEDGER = ("startup", "warmup", "shutdown")


def the_ledger_is_the_sum_of_its_phases(report, text, recording):
    assert sum(report.ledger.values()) == approx(report.wall_s)
    assert sum(each.wall_s for name, each in report.phases.items() if name not in OUTSIDE_LEDGER) == approx(
        report.wall_s
    )


def the_verdict_gives_a_share_that_the_report_has(report, text, recording):
    if report.verdict.summary.endswith("that was profiled)"):
        return
    shares = [seconds / report.wall_s for seconds in report.ledger.values() if report.wall_s]
    shares += [finding.share for finding in report.findings]
    for percent in re.findall(r"(\d+)% (?:of the (?:time|run) )?(?:is|in) ", report.verdict.summary):
        assert f"{percent}%" in [f"{share:.0%}" for share in shares]


def no_saving_exceeds_the_run(report, text, recording):
    run_s = sum(phase.wall_s for phase in report.phases.values())
    for finding in filter(None, [*report.findings, report.fluctuation.cause]):
        if saving := finding.saving_s:
            limit_s = run_s if finding.phase in OUTSIDE_LEDGER else report.wall_s
            assert 0 <= saving.low <= saving.estimate <= saving.high <= limit_s * 1.0001, finding.id


def no_share_is_over_the_whole(report, text, recording):
    assert all(int(percent) <= 100 for percent in re.findall(r"(\d+)% of ", text))


def the_statistics_of_the_steps_are_in_order(report, text, recording):
    steps = report.steps
    ordered = [each for each in (steps.min_ms, steps.median_ms, steps.p95_ms, steps.max_ms) if each is not None]
    assert ordered == approx(sorted(ordered))


def the_steps_and_examples_are_those_of_the_rows(report, text, recording):
    if report.steps.source != "probe" or len(recording.ranks) > 1:
        return
    rows = recording.ranks[0].steps
    rows = rows[rows.kind == StepKind.TRAIN]
    assert (report.steps.count or 0) == rows.count.sum() >= sum(epoch.steps for epoch in report.epochs)
    if report.throughput.examples_per_s:
        batch_size = report.throughput.examples_per_s / report.throughput.steps_per_s
        known = rows[rows.batch_size > 0]
        assert batch_size == approx(np.average(known.batch_size, weights=known.count), rel=0.1)


def steady_epochs_are_alike_in_the_table(report, text, recording):
    """The first and the last may have been recorded only in part."""
    lengths_s = [epoch.wall_s for epoch in report.epochs]
    if re.match(r"Epochs (after the first )?are steady", report.fluctuation.summary):
        assert len(lengths_s) >= 3
        assert max(lengths_s[1:-1]) <= 1.25 * min(lengths_s[1:-1])


def steps_that_are_called_slow_are_slow_in_the_rows(report, text, recording):
    if not report.fluctuation.slow_steps or report.steps.source != "probe":
        return
    rows = recording.ranks[0].steps
    rows = rows[(rows.kind == StepKind.TRAIN) & (rows.epoch > 1)]
    lengths_ns = rows.end_ns - np.append(
        rows.start_ns[0], np.where(rows.index[1:], rows.end_ns[:-1], rows.start_ns[1:])
    )
    slow = np.any([(rows.index >= first - 1) & (rows.index < last) for first, last in report.fluctuation.slow_steps], 0)
    assert np.median(lengths_ns[slow]) > np.median(lengths_ns[~slow])


def level_memory_is_level_in_the_readings(report, text, recording):
    """The second half of training is judged, since the first fills caches and buffers."""
    if "It is level" not in text:
        return
    rank = recording.ranks[0]
    times_ns, sizes = rank.counters.series("memory.rss_bytes")
    sizes = sizes[(times_ns >= np.median(rank.steps.start_ns)) & (times_ns <= rank.steps.end_ns.max())]
    assert not report.memory.growing
    assert not len(sizes) or sizes[-1] - sizes[0] <= 0.15 * sizes[0]


def no_sentence_is_empty_of_meaning(report, text, recording):
    assert not re.search(r"\b(nan|inf)(%|×| m?s\b)|\bNone (s|ms|steps)|-\d[\d.]* m?s\b", text)
    assert not re.search(r"from (\d[\d.,]* [kMG]?B) to \1|took (\d[\d.]* \w+) to \2,", text)


def no_missing_value_is_printed(report, text, recording):
    sentences = [report.verdict.summary, *report.warnings]
    sentences += [part for each in report.findings for part in (each.evidence, each.fix)]
    # A None that is meant follows a bracket, a comma or an equals sign, or is advised "as" a length.
    assert not [each for each in sentences if re.search(r"(^|[\w.] |`)None\b(?! as )", each)]


CHECKS = (
    the_ledger_is_the_sum_of_its_phases,
    the_verdict_gives_a_share_that_the_report_has,
    no_saving_exceeds_the_run,
    no_share_is_over_the_whole,
    the_statistics_of_the_steps_are_in_order,
    the_steps_and_examples_are_those_of_the_rows,
    steady_epochs_are_alike_in_the_table,
    steps_that_are_called_slow_are_slow_in_the_rows,
    level_memory_is_level_in_the_readings,
    no_sentence_is_empty_of_meaning,
    no_missing_value_is_printed,
)

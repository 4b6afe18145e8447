"""Advice on the user's own lines goes by their syntax trees."""

from dataclasses import replace

import numpy as np
import pytest

from tests.written import FILE, KERAS_3, blame, findings, offered, source, workload
from tfscope.analyzers.workload.readings import Readings
from tfscope.recording.notes import Site
from tfscope.report.findings import Where

CODE = """
import collections, gc, copy
import numpy as np
from numpy import load as fetch
TABLE, WORDS, SEEN = np.ones((9, 9)), ["a", "b"], {"a"}
memory, state = collections.deque(), np.zeros(9)
def work(rows, kept):
    kept = np.append(kept, rows)  # collect-then-join
    joined = np.concatenate([kept, rows])  # less-host-work
    picked = np.asarray(memory)[rows]  # keep-array
    middle = np.median(np.array(memory))  # running-result
    fresh = [rows, rows]; stacked = np.stack(fresh)  # less-host-work
    scaled = (TABLE / 255)[rows]  # slice-first
    moving = (state / 255)[rows]  # less-host-work
    known = rows in WORDS  # use-set
    known = rows in SEEN  # less-host-work
    data = fetch("data.npy")  # load-once
    inverse = np.linalg.inv(TABLE)  # hoist
    noise = np.random.normal(TABLE)  # less-host-work
    classes = [np.searchsorted(kept, row) for row in rows]  # vectorise
    classes = np.searchsorted(kept, rows)  # less-host-work
    order = sorted(rows)  # sort-once
    order = np.random.permutation(rows)  # shuffle-once
    gc.collect()  # no-collect
    twin = copy.deepcopy(rows)  # no-deepcopy
    for row in rows:
        helper(row)
    state[0] = 1
def helper(row):
    return row.tolist()  # vectorise
for step in range(9):
    work(step, step)
    train(step)
    score = state.sum()  # less-host-work
"""
LINES = source(CODE)
TRAIN = Site(0, "train", "train", FILE, 33, "<module>")
CALLERS = {(FILE, "work"): {Where(FILE, 32, "<module>"): 1.0}, (FILE, "helper"): {Where(FILE, 27, "work"): 1.0}}


def spending(line, category="host", library="numpy", **fields):
    seconds = {blame("compute"): 2, blame(category, line.line, line.function, library=library): 8}
    return workload(seconds, **{"lines": LINES, "sites": {0: TRAIN}, "callers": CALLERS} | fields)


@pytest.mark.parametrize("line", [each for each in LINES.values() if "  # " in each.text], ids=lambda each: each.text)
def test_a_line_gets_the_remedy_for_what_it_does(line):
    [finding] = findings(spending(line))
    assert (finding.remedy.id, finding.saving_s.basis, finding.seconds) == (line.text.split("# ")[1], "bound", 8)
    assert 8 <= finding.saving_s.high < 10


def test_a_loop_that_may_not_go_over_examples_is_not_said_to():
    lines = source(
        "def outer(parts):\n    for at in range(len(parts)):\n        inner(at)\ndef inner(at):\n    find(at)\n"
    )
    callers = {(FILE, "inner"): {Where(FILE, 3, "outer"): 1.0}}
    [finding] = findings(spending(lines[FILE, 5], lines=lines, callers=callers))
    assert (finding.title, finding.fix[:12]) == ("A function that is called from a loop", "If that loop")


def test_an_eager_call_of_a_model_is_blamed_on_its_own_line():
    sites = {0: TRAIN, 1: Site(1, "model", "Critic.__call__", FILE, 30, "helper", eager=True)}
    work = spending(LINES[FILE, 30], "framework", None, sites=sites, calls={0: 100, 1: 5000})
    [finding] = findings(work)
    assert (finding.remedy.id, finding.where.function) == ("graph-call", "helper")
    assert finding.saving_s.estimate == pytest.approx(8 - 5000 * 0.0004)


def test_tensorflows_remedies_are_not_offered_to_another_backend():
    sites = {0: TRAIN, 1: Site(1, "model", "Critic.__call__", FILE, 30, "helper", eager=True)}
    work = spending(LINES[FILE, 30], "framework", None, sites=sites, trainings=[replace(KERAS_3, backend="jax")])
    assert offered(work) == {}


def test_a_finding_with_no_remedy_never_outranks_one_that_has():
    work = workload({blame("host"): 9, blame("host", 8, "work", library="numpy"): 1}, lines=LINES, sites={0: TRAIN})
    assert [(each.seconds, bool(each.remedy)) for each in findings(work)] == [(1, True), (9, False)]


def test_rows_that_are_all_permuted_for_the_first_few_are_to_be_sliced_first():
    lines = source("def batch(size):\n    order = rng.permutation(9)\n    return images[order][:size]\n")
    work = workload({blame("compute"): 1, blame("host", 3, "batch", library="numpy"): 9}, lines=lines)
    assert list(offered(work)) == ["slice-first"]


def test_a_callback_that_writes_for_every_batch_is_to_write_once_an_epoch():
    seconds = {blame("compute"): 2, blame("io", 3, "export"): 8}
    finding = offered(workload(seconds, callbacks=frozenset({(FILE, "export")})))["write-less-often"]
    assert "on_epoch_end" in finding.fix and finding.saving_s.estimate == pytest.approx(7.92)


@pytest.mark.parametrize(
    ("arguments", "remedy"), [("9, 3, replace=False", "shuffle-once"), ("2, p=odds", "less-host-work")]
)
def test_a_choice_goes_through_all_the_data_only_without_replacement(arguments, remedy):
    lines = source(f"import numpy as np\ndef pick(odds):\n    return np.random.choice({arguments})\n")
    work = workload({blame("compute"): 1, blame("host", 3, "pick", library="numpy"): 9}, lines=lines)
    assert list(offered(work)) == [remedy]


@pytest.mark.parametrize(
    ("other", "calls", "words"),
    [
        (Site(1, "train", "apply", FILE, 6, "grad", eager=True), 1000, "Wrap grad"),
        (Site(1, "train", "apply", FILE, 9, "<module>", eager=True), 900, "the update and any metrics"),
        (Site(1, "model", "call", FILE, 2, "act", eager=True), 20_000, "input_signature"),
    ],
)
def test_an_eager_step_is_compiled_whole_and_a_rollouts_for_any_length(other, calls, words):
    sites = {0: Site(0, "train", "gradient", FILE, 5, "grad", eager=True), 1: other}
    work = workload({blame("compute"): 1, blame("framework", 5, "grad"): 9}, sites=sites, calls={0: 1000, 1: calls})
    assert words in offered(work)["graph-step"].fix


def test_a_rollouts_bound_covers_its_loop_over_the_results_and_not_the_calls_that_collect_them():
    lines = source(
        "def grad():\n"
        "    for state in states:\n"
        "        outs.append(model(state))\n"
        "    for out in outs:\n"
        "        losses.append(huber(out))\n"
        "    return tape.gradient(losses, weights)\n"
    )
    sites = {0: Site(0, "train", "gradient", FILE, 6, "grad", eager=True)}
    sites[1] = Site(1, "model", "call", FILE, 3, "grad", eager=True)
    seconds = {blame("framework", line, "grad"): seconds for line, seconds in ((3, 4), (5, 3), (6, 3))}
    finding = offered(workload(seconds, sites=sites, calls={0: 1000, 1: 20_000}, lines=lines))["graph-step"]
    assert "3.0 s on the lines that run once for each update, besides 7.0 s in other loops" in finding.evidence
    assert 6 <= finding.saving_s.high < 9
    seconds[blame("framework")] = 2
    finding = offered(workload(seconds, sites=sites, calls={0: 1000, 1: 20_000}, lines=lines))["graph-step"]
    assert "3.0 s on the lines that run once for each update" in finding.evidence
    assert "7.0 s in other loops and 2.0 s whose line is unknown" in finding.evidence


def test_a_model_without_weights_is_in_a_loop_of_predict_too():
    sites = {
        1: Site(1, "input", "iter", FILE, 9, "work", api="predict"),
        2: Site(2, "input", "predict_function", FILE, 9, "work", api="predict"),
    }
    seconds = {blame("compute"): 1, blame("compile", 9, "work"): 5, blame("input", 9, "work"): 4}
    [finding] = findings(workload(seconds, sites={0: TRAIN, **sites}, calls={0: 1000, 1: 300, 2: 300}))
    assert (finding.remedy.id, finding.seconds) == ("on-batch", 9)


def test_a_counted_loop_in_a_caller_is_not_said_to_go_over_examples():
    lines = source(CODE.replace("for row in rows:\n", "for row in range(3):\n"))
    line = next(each for each in lines.values() if each.function == "helper" and "tolist" in each.text)
    [finding] = findings(spending(line, lines=lines))
    assert finding.fix.startswith("If that loop goes over single examples")


def test_time_in_evaluation_is_not_said_to_pass_between_training_steps():
    host = blame("host", 3, "pick", library="numpy")
    [finding] = findings(workload({blame("compute"): 2, host: 6}, phases={"eval": {host: 2}}))
    assert "8.0 s of numpy" in finding.evidence and "6.0 s of it between training steps" in finding.evidence


@pytest.mark.parametrize(
    ("failed_share", "variance", "said"),
    [(0.0, 0.01, None), (0.0, 0.5, "1.0 s"), (0.25, 0.0, "2.0 s"), (0.25, 0.5, "3.0 s")],
)
def test_a_line_says_how_far_off_chance_and_failed_reads_may_have_put_its_time(failed_share, variance, said):
    first, second = (blame("host", number, name, library="numpy") for number, name in ((9, "work"), (30, "helper")))
    lines = [Where(FILE, 9), Where(FILE, 30)]
    sampled = {"sampled_s": dict.fromkeys(lines, 4.0), "variances": dict.fromkeys(lines, variance)}
    work = workload({blame("compute"): 2, first: 4, second: 4}, **sampled)
    failed = Readings(np.array([10**9]), np.array([failed_share]))
    work = replace(work, counters=work.counters | {("stacks.failed_share", -1): failed})
    [finding] = [each for each in findings(work) if each.where.line == 9]
    assert finding.evidence.partition("may be off by ")[2][:5] == (said or "")


def test_a_loop_over_weights_is_not_one_to_vectorise_and_loading_a_model_is_no_write():
    lines = source(
        "import keras\ndef work(model):\n    for each in model.weights:\n        each.assign(each * 0.9)\n"
        "    return keras.models.load_model('a.keras')\n"
    )
    assert set(offered(spending(lines[FILE, 4], "framework", None, lines=lines))) == {"assign-weights"}
    assert "vectorise" not in offered(spending(lines[FILE, 4], lines=lines))
    assert set(offered(spending(lines[FILE, 5], "io", "io", lines=lines))) == {"build-once"}

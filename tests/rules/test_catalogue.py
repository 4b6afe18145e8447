"""What holds for the catalogue as a whole, and how its rules are chosen."""

import sys
from dataclasses import replace

import pytest

from docs import rule_pages
from tests.recorded import tfscope
from tests.rules import examples
from tests.rules.written_examples import WRITTEN, with_counters
from tests.written import FILE, FIT, KERAS_2, KERAS_3, blame, findings, offered, workload
from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules import Advice, Priority
from tfscope.analyzers.rules.catalogue import FAMILIES, RULES
from tfscope.analyzers.simulator import AtStake
from tfscope.recording.model_notes import Choice
from tfscope.recording.notes import CallPlace
from tfscope.tune.proposals import RuleChoice, advised_in, predicted_gain, proposals_for, why_ruled_out


def test_each_rule_is_the_one_file_that_has_its_name():
    files = [sys.modules[rule.advise.__module__].__file__ for family in FAMILIES for rule in family.rules]
    assert [file.rpartition("/")[2] for file in files] == [f"{id.replace('-', '_')}.py" for id in RULES]


def test_rules_name_only_rules_that_exist():
    named = {rule.tried_as for rule in RULES.values()} | {rule.search.undoes for rule in RULES.values() if rule.search}
    assert named - {None} <= RULES.keys()


def test_the_manuals_pages_are_the_rules_own():
    written = {path.name: path.read_text(encoding="utf-8") for path in rule_pages.DIRECTORY.glob("*.md")}
    assert written == rule_pages.pages(), "run `make generated`"


def test_no_recording_is_left_of_an_example_that_has_changed():
    wanted = {examples.recording_of(rule) for rule in RULES.values()}
    assert set(examples.RECORDED.iterdir()) <= wanted, "run `make examples`"


def test_explain_prints_the_reason_the_example_and_the_blockers():
    done = tfscope("explain", "steps-per-execution")
    assert done.returncode == 0
    for words in ("once for N steps", '"sgd", LOSS)', "steps_per_execution=25", "A callback runs on every batch"):
        assert words in " ".join(done.stdout.split())


def test_explain_alone_lists_every_rule():
    assert {line.split()[0] for line in tfscope("explain").stdout.splitlines() if line[0] == " "} == RULES.keys()


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("prefech", "prefetch"),
        ("input-serial-map", "parallel-map"),
        ("io-checkpoint", "checkpoint-less"),
        ("?", "lists"),
    ],
)
def test_explain_suggests_a_rule_for_a_slip_or_a_findings_id(typed, hint):
    done = tfscope("explain", typed)
    assert (done.returncode, done.stdout) == (2, "") and hint in done.stderr


SLEEPING = workload({blame("compute"): 2, blame("blocked", 9, "wait", library="sleep"): 8})


def rival(id, priority, saving_s, **fields):
    advice = Advice(fix=id, effect=AtStake(saving_s))
    return replace(RULES["remove-wait"], id=id, priority=priority, advise=lambda _: advice, **fields)


@pytest.mark.parametrize(
    ("rivals", "chosen"),
    [
        ([rival("specific", Priority.LINE, 1), rival("general", Priority.GENERAL, 8)], ["specific"]),
        ([rival("small", Priority.LINE, 1), rival("large", Priority.LINE, 4)], ["large"]),
        ([rival("own", Priority.GENERAL, 8, finding="own"), rival("specific", Priority.LINE, 1)], ["own", "specific"]),
        ([rival("own", Priority.LINE, 8, finding="own"), rival("mistake", Priority.MISTAKE, 1)], ["mistake"]),
        ([rival("own", Priority.LINE, 4, finding="own"), rival("last", Priority.LAST_RESORT, 8)], ["own"]),
        ([rival("own", Priority.LINE, 1, finding="own"), rival("last", Priority.LAST_RESORT, 8)], ["last", "own"]),
        ([rival("negligible", Priority.SETTING, 0.01), rival("general", Priority.GENERAL, 8)], ["general"]),
    ],
)
@pytest.mark.parametrize("direction", [1, -1])
def test_priority_and_saving_choose_among_rules_and_their_order_does_not(monkeypatch, rivals, chosen, direction):
    monkeypatch.setattr("tfscope.analyzers.advice.offers.RULES", {rule.id: rule for rule in rivals[::direction]})
    assert list(offered(SLEEPING)) == chosen


def short_steps(fit):
    fit = replace(fit, choices=(Choice("compile", "", CallPlace(FILE, 49)),))
    return workload({blame("compute"): 0.4, blame("framework", FIT.line, "<module>"): 1.6}, fit=fit)


@pytest.mark.parametrize(
    ("later", "fix"), [({"step_limits": (30,)}, "steps_per_execution=30"), ({"batch_callbacks": ("Late",)}, "larger")]
)
def test_advice_on_a_call_of_compile_holds_for_every_fit_that_follows_from_it(later, fix):
    work = short_steps(KERAS_3)
    [first] = work.trainings
    # The second has the newest settings, so the difference is put in the first.
    [finding] = findings(replace(work, trainings=[replace(first, **later), replace(first, time_ns=1)]))
    assert fix in finding.fix


def test_steps_per_execution_is_tried_on_jax_too():
    work = short_steps(replace(KERAS_3, backend="jax"))
    [change] = [each.change for each in proposals_for(Job.recorded(work), None)]
    assert change.not_tried is None and offered(work)["steps-per-execution"].remedy.tunable


@pytest.mark.parametrize(
    ("fit", "steps"),
    [
        (KERAS_3, 32),
        (replace(KERAS_3, step_limits=(100,)), 25),
        (replace(KERAS_3, step_limits=(100, 30)), 10),
        (replace(KERAS_3, step_limits=(101,)), None),
        (replace(KERAS_3, backend="torch"), None),
        (replace(KERAS_3, strategy="MirroredStrategy"), None),
        (replace(KERAS_2, strategy="MirroredStrategy"), 32),
        (replace(KERAS_3, batch_callbacks=("Warmup",)), None),
        (replace(KERAS_3, steps_per_execution=4), None),
    ],
)
def test_the_report_and_tune_agree_on_steps_per_execution(fit, steps):
    work = short_steps(fit)
    advised = [
        each.fix.partition(" This assumes")[0] for each in findings(work) if each.remedy.id == "steps-per-execution"
    ]
    changes = [each.change for each in proposals_for(Job.recorded(work), None) if each.rule.id == "steps-per-execution"]
    wanted = [f"steps_per_execution={steps}"] if steps else []
    assert advised == [f"Pass {each} to compile." for each in wanted]
    assert [change.name for change in changes if not change.not_tried] == wanted


def test_only_and_skip_choose_the_rules_and_every_other_has_its_reason():
    job = Job.recorded(workload({blame("compute", op="net/Conv2D:Conv2D"): 10}))
    choice = RuleChoice(only=["jit-on", "cache"], skipped=["cache"])
    reasons = why_ruled_out(job, None, choice)
    assert (reasons["cache"], reasons["prefetch"]) == ("--skip names it", "--only does not name it")
    assert why_ruled_out(job, None, RuleChoice())["cache"].endswith("was seen has no call that it applies to")


@pytest.mark.parametrize(("op", "is_likely"), [("net/Conv2D:Conv2D", False), ("adam/Mul:Mul", True)])
def test_xla_on_a_cpu_is_predicted_from_the_jobs_own_ops(op, is_likely):
    job = Job.recorded(workload({blame("compute", op=op): 10}))
    assert (predicted_gain(RULES["jit-on"], job, None) >= 0.05) == is_likely


def test_on_a_gpu_that_waits_for_launches_tune_tries_private_threads():
    work, _ = WRITTEN["gpu-threads"]()
    tried = [each.change.environment for each in proposals_for(Job.recorded(work), None)]
    assert {"TF_GPU_THREAD_MODE": "gpu_private"} in tried


def test_exposed_copies_make_prefetching_to_the_gpu_a_candidate_that_is_the_users_call():
    work, _ = WRITTEN["smaller-copies"]()
    [change] = [each.change for each in advised_in(Job.recorded(work))]
    assert change.name == "prefetch_to_device" and change.side_effect


def test_xla_is_not_advised_where_a_layer_makes_keras_ignore_it():
    remedies = [set(offered(work)) for work in WRITTEN["layer-out-of-model"]()]
    assert remedies[0] >= {"layer-out-of-model"} and "jit-on" not in remedies[0] | remedies[1]


def test_cudnn_is_not_advised_on_a_cpu():
    work, _ = WRITTEN["use-cudnn"]()
    assert "recurrent_dropout at its default" in offered(work)["use-cudnn"].fix
    assert "use-cudnn" not in offered(replace(work, devices=[]))


@pytest.mark.parametrize(("busy_s", "answer"), [(12, "safe"), (30, "unknown")])
def test_fewer_threads_are_the_users_call_on_a_machine_that_others_are_using(busy_s, answer):
    work = with_counters(workload({blame("compute"): 10}, cpu_s=10), cpu__machine_busy_s=[0, busy_s])
    [change] = RULES["fewer-threads"].searched_changes(Job.recorded(work))
    assert change.verdict.answer == answer

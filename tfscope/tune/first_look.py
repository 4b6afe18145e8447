"""Run the job's first copy, which shows what it does and what a copy costs. Refuse a job that cannot be tuned."""

from __future__ import annotations

from tfscope.recording import InputError
from tfscope.trials.copy import RANKS_ADVICE, Failed, Variant
from tfscope.tune.budget import CHECK, Budget
from tfscope.tune.candidates import FIRST_PASS, Candidates
from tfscope.tune.laboratory import Check, Laboratory
from tfscope.tune.versions import Version

# The first copy goes this many steps into the second pass.
SECOND_PASS_STEPS = 20
# A job that begins with predictions is followed for this many steps of training.
LEAST_TRAINING_STEPS = 6


def first_look(laboratory: Laboratory, variant: Variant, budget: Budget, candidates: Candidates) -> Check:
    def needs_more(check: Check) -> bool:
        """An agent may act for a while before it learns. The second pass shows what a cache or an epoch's end does."""
        spent_s = sum(check.log.seconds) - check.log.warm_up_s
        reach_s = budget.share(FIRST_PASS)
        if spent_s < reach_s and _has_hardly_trained(check) and candidates.trains(Version.original(variant, check)):
            return True
        proposals = candidates.proposals(Version.original(variant, check))
        caches = [each.change.fills_after for each in proposals if each.change.fills_after is not None]
        steps = max([*caches, check.pass_steps or 0])
        if not steps:
            return bool(caches) and spent_s < reach_s
        is_in_reach = steps * check.step_s < reach_s and spent_s < 2 * reach_s
        # A callback's predictions are steps too, but they do not bring the second pass nearer.
        done = check.steps if check.first_pass else check.training_steps or check.steps
        return is_in_reach and done < steps + min(steps, SECOND_PASS_STEPS)

    log = laboratory.new_log("original")
    try:
        check = laboratory.scout(variant, budget.share(CHECK), needs_more, log)
    except Failed as failure:
        raise InputError(f"the job {failure}") from failure
    if not check.steps:
        raise InputError(
            "the job ended without a step of training or prediction, so there is nothing to tune. If it skips work "
            f"that it has cached or finished before, clear that cache or turn it off. Its output is in {log}"
        )
    strategies = (fit.settings.strategy or "" for fit in check.survey.fits)
    if any("Worker" in each or "Server" in each for each in strategies):
        raise InputError(f"the job has several workers: {RANKS_ADVICE}")
    return check


def _has_hardly_trained(check: Check) -> bool:
    """A step of the job's own may take several gradients, and each counts as one in the copy's log."""
    own_steps = [call.count for call in check.survey.calls_of("eager_step")]
    return max(own_steps, default=check.training_steps) < min(LEAST_TRAINING_STEPS, check.steps)

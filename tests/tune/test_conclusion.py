"""What a search says of the job as a whole."""

from dataclasses import replace

import pytest

from tests.screens import FROZEN
from tfscope.analyzers.job.analysis import analyze
from tfscope.report import Verdict
from tfscope.storage.load import load
from tfscope.tune.conclusion import verdict_of_profile


@pytest.mark.parametrize(("phase", "said"), [("warmup", None), ("train", "Compile-bound")])
def test_a_short_profiles_warm_up_is_not_given_as_the_jobs_verdict_even_if_it_has_a_remedy(phase, said):
    report = analyze(load([FROZEN]))
    compiling = replace(next(each for each in report.findings if each.remedy), category="compile", phase=phase)
    report = replace(report, verdict=Verdict("compile", 0.3, "Compile-bound"), findings=[compiling])
    assert verdict_of_profile(report) == said

"""What `tune` makes of a copy's account of the job."""

import pytest

from tfscope.tune.survey import survey_of

WINDOWS = {"kind": "Batch", "file": "/job/train.py", "line": 48, "serial": 1, "cardinality": 300}


def taking(count):
    return [{"kind": "Take", "file": "/job/train.py", "line": 71, "serial": 2, "cardinality": count}, WINDOWS]


@pytest.mark.parametrize(
    ("pipelines", "last_stages"),
    [
        ([taking(1), [WINDOWS]], ["Batch"]),
        ([taking(100), [WINDOWS]], ["Take", "Batch"]),
        ([taking(1)], ["Take"]),
    ],
    ids=["a look at one batch", "a split", "the only reader"],
)
def test_a_look_at_the_first_batch_is_not_a_pipeline_to_tune(pipelines, last_stages):
    survey = survey_of({"survey": {"pipelines": pipelines}}, None, ended=False)
    assert [pipeline[0].kind for pipeline in survey.pipelines] == last_stages

"""A saved result, in the terminal UI and as an export."""

import asyncio

import pytest

from tests.processes import tfscope
from tfscope.render.as_json import as_json
from tfscope.report.comparison import Ratio
from tfscope.report.findings import Where
from tfscope.report.tuning import Trial, Tuning
from tfscope.storage import tunings
from tfscope.tui.tuning import TuningApp

GAIN = Ratio(2.9, 2.8, 3.0)
TRIALS = [
    Trial("cache", "cache", Where("/job/train.py", 22), GAIN, "identical", True, "kept", 400),
    Trial("[bold]mine.patch", None, Where("mine.patch"), results="failed", reason="it failed: <script>\x1b[2J"),
]
TUNING = Tuning(1, GAIN, "identical", "changes.patch", TRIALS, True, checked_steps=400, diff="+x = '```<b>'\n")
HEADLINE = "2.9× (2.8–3.0) as fast, confirmed on the patched source; the same results for 400 steps."


@pytest.fixture
def saved(tmp_path):
    (tmp_path / "tune.json").write_text(as_json(TUNING))
    return tmp_path


def test_the_ui_shows_the_trials_the_gain_and_the_patch_as_text(saved):
    async def shown():
        async with (app := TuningApp(tunings.read(saved))).run_test(size=(120, 30)):
            return "\n".join(strip.text for strip in app.screen._compositor.render_strips())

    screen = asyncio.run(shown())
    assert all(each in screen for each in ("train.py:22", "[bold]mine.patch", HEADLINE, "+x = '```<b>'", "\\x1b[2J"))


@pytest.mark.parametrize(
    ("form", "diff"), [("html", ">+x = &#39;```&lt;b&gt;&#39;"), ("markdown", "\n+x = '```<b>'\n``````\n")]
)
def test_it_is_exported_again_and_again(saved, form, diff):
    for _ in range(2):
        assert tfscope("export", saved, "--format", form, "-o", saved / "page").returncode == 0
    page = (saved / "page").read_text()
    assert HEADLINE in page and diff in page and "<script>" not in page


def test_a_damaged_result_and_a_form_that_does_not_fit_are_named(saved):
    assert "html or markdown" in tfscope("export", saved, "--format", "pprof", "-o", saved / "p").stderr
    (saved / "tune.json").write_text("{")
    assert (
        "tune.json: it is not a result of tune"
        in tfscope("export", saved, "--format", "html", "-o", saved / "p").stderr
    )

"""The terminal UI, used by keys and mouse, on whole and partial data."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

from tests import saved, xplanes
from tests.built import steady
from tests.saved import write
from tests.screens import FROZEN, SMALL, Driver, piloted, text_of
from tests.test_many_ranks import cluster_traces
from tfscope.tui.picker import Candidate, Picker
from tfscope.tui.subject import Subject

VIEW_KEYS = "12345678"
HOSTILE = "[bold red]x[/][@click=app.quit]\x1b]0;title\x07\x1b[2J"


@piloted
async def test_one_key_goes_from_the_verdict_to_the_guilty_line():
    async with Driver(FROZEN, SMALL) as ui:
        assert "Host-bound" in await ui.press()
        assert re.search(r"›.* 20 +return np\.stack", await ui.press("enter"))


@piloted
async def test_an_epoch_narrows_every_view_until_escape():
    async with Driver(FROZEN) as ui:
        assert "train.py:24" in await ui.press("3")
        assert "train.py:24" not in await ui.press("right_square_bracket")
        assert re.search(r"(?s)only epoch 1.*40 steps in 1 epoch", await ui.press("1"))
        assert "train.py:24" in await ui.press("right_square_bracket")
        assert "320 steps in 8 epochs" in await ui.press("escape")


@piloted
async def test_dragging_on_the_chart_chooses_a_range():
    async with Driver(FROZEN) as ui:
        await ui.pilot.mouse_down("#chart", offset=(20, 3))
        await ui.pilot.mouse_up("#chart", offset=(50, 3))
        screen = await ui.press()
        assert re.search(r"only [\d.]+ m?s to [\d.]+ s", screen)
        assert 0 < ui.app.study.report.wall_s < ui.app.study.run.report.wall_s / 2


@piloted
async def test_ops_can_be_searched_and_sorted():
    async with Driver(FROZEN) as ui:
        assert "MatMul" in await ui.press("5")
        screen = await ui.press("slash", *"softplus", "enter")
        assert "Softplus" in screen and "MatMul" not in screen
        assert "op▾" in await ui.press("escape", "s", "s")


@piloted
async def test_the_flame_graph_and_the_timeline_zoom():
    async with Driver(FROZEN) as ui:
        await ui.press("3")
        await ui.pilot.click("#flame", offset=(3, 2))
        assert "(zoomed)" in await ui.press("plus")
        whole = await ui.press("6")
        assert await ui.press("plus") != whole
        assert await ui.press("minus") == whole


@piloted
async def test_the_palette_the_mouse_and_the_theme_key():
    async with Driver(FROZEN) as ui:
        await ui.press("ctrl+p", *"input")
        await ui.app.workers.wait_for_complete()
        await ui.pilot.pause(0.5)
        while ui.app.screen.query_one("CommandList").highlighted is None:
            await ui.pilot.pause(0.05)
        assert "tf.data stages" in await ui.press("enter")
        await ui.pilot.click("#bar", offset=(16, 1))
        assert "Every second epoch" in await ui.press()
        await ui.press("ctrl+t")
        assert not ui.app.current_theme.dark


@piloted
async def test_two_runs_open_on_their_comparison(tmp_path):
    old, new = (write(tmp_path / f"{ms}.log", saved.keras2_log([ms] * 12)) for ms in (100, 150))
    async with Driver(new, against=old) as ui:
        assert "1.50×" in await ui.press()


@piloted
async def test_ranks_show_the_straggler_and_can_be_seen_alone(tmp_path):
    async with Driver(cluster_traces(tmp_path, 4)) as ui:
        assert "2 ◀ straggler" in await ui.press("7")
        assert re.search(r"(?s)only rank 2.*Host-bound", await ui.press("down", "down", "enter", "1"))


@piloted
async def test_a_gpus_idle_time_has_its_causes(tmp_path):
    async with Driver(xplanes.gpu_job(between_us=3000).save(tmp_path / "gpu.xplane.pb")) as ui:
        assert re.search(r"(?s)Why it idled.*host code.*volta_sgemm", await ui.press("7"))


@pytest.mark.parametrize(
    "content, shown, empty",
    [
        (saved.keras2_log([100] * 6), "10 steps/s", "34567"),
        (saved.table(saved.smi_rows([50] * 20)), "at most 50%", "23456"),
        (saved.dmon_log([50] * 20), "at most 50%", "23456"),
        (saved.folded(), "negatives", "2457"),
        (saved.dump(), "At one instant", "2457"),
        (saved.timeline(), "Compute-bound", "2"),
    ],
    ids=["log", "csv", "dmon", "stacks", "dump", "timeline"],
)
@piloted
async def test_a_view_with_no_data_says_what_to_collect(tmp_path, content, shown, empty):
    async with Driver(write(tmp_path / "file", content), SMALL) as ui:
        screens = {key: await ui.press(key) for key in VIEW_KEYS}
    assert shown in screens["1"]
    assert [key for key in empty if "`tfscope" not in screens[key]] == []


@piloted
async def test_any_size_of_terminal_can_be_drawn():
    async with Driver(FROZEN, SMALL) as ui:
        before = await ui.press()
        for size in [(20, 5), (250, 70)]:
            await ui.pilot.resize_terminal(*size)
            await ui.press(*VIEW_KEYS, "1")
        await ui.pilot.resize_terminal(*SMALL)
        assert await ui.press() == before


@piloted
async def test_markup_and_escape_codes_in_names_stay_text():
    recording = steady(function=HOSTILE, text=HOSTILE).recording()
    async with Driver(Subject(HOSTILE, lambda: recording)) as ui:
        screens = [await ui.press(key) for key in VIEW_KEYS]
    assert all("[bold red]x[/]" in screen and not re.search("[\x1b\x07]", screen) for screen in screens)
    assert screens[0].count("[bold red]x[/]") > 2


@piloted
async def test_without_colour_each_category_has_a_letter(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    async with Driver(FROZEN) as ui:
        assert re.search(r"h{5,}c{2,}", await ui.press("2"))


class Job:
    ended, interrupted = None, False

    def trace_now(self):
        return "Tracing [now]"

    def save(self):
        return "Saved"


@piloted
async def test_a_live_job_updates_can_be_paused_and_may_end():
    job, steps = Job(), [50]
    subject = Subject("job", lambda: replace(steady(steps[0]).recording(), live=not job.ended), controls=job)

    async def shown(text):
        while text not in await ui.press():
            await ui.pilot.pause(0.05)

    async with Driver(subject) as ui:
        assert re.search(r"(?s)● live.*50 steps", await ui.press())
        steps[0] = 60
        await shown("60 steps")
        assert "● paused" in await ui.press("p")
        assert "Tracing [now]" in await ui.press("t")
        steps[0], job.ended = 70, "The job has ended."
        await shown("70 steps")
        assert "● ended" in await ui.press() and "Detach" not in await ui.press()


@piloted
async def test_the_picker_returns_what_was_chosen():
    found = [Candidate("running", "pid 7", 60, HOSTILE, pid=7), Candidate("saved", "a-1", 99, "b", path=Path("a-1"))]
    async with (app := Picker(lambda: found)).run_test() as pilot:
        await app.workers.wait_for_complete()
        await pilot.pause()
        assert "[bold red]x" in text_of(app)
        await pilot.press("down", "enter")
    assert app.return_value == found[1]


@piloted
async def test_a_wide_screen_has_the_source_beside_the_finding_and_the_stage():
    async with Driver(FROZEN) as ui:
        assert re.search(r"││› +20 +return np\.stack", await ui.press())
        assert re.search(r"││› +24 +return np\.sort", await ui.press("down"))
        assert re.search(r"││› +35 +data = ", await ui.press("4"))


@piloted
async def test_a_gpu_that_counters_show_busy_is_not_said_to_have_run_nothing(tmp_path):
    async with Driver(write(tmp_path / "gpu.csv", saved.table(saved.smi_rows([91] * 20)))) as ui:
        screen = await ui.press("7")
    assert "91%" in screen and "ran nothing" not in screen

"""The page in a real browser: with a mouse, a finger, a keyboard, and no script."""

import os
import re
import shutil
from dataclasses import replace

import pytest

import tfscope
from tests import replays
from tests.built import FILE, Job, steady
from tests.frozen import figures
from tests.screens import FROZEN
from tfscope.collectors.source.lines import Sources
from tfscope.export import Subject, html
from tfscope.recording.health_notes import Crash
from tfscope.recording.notes import Ended
from tfscope.report.options import Options
from tfscope.storage.load import load

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")

HOSTILE = "</script><img src=http://127.0.0.1:9/x onerror=alert(1)><script>document.title='hacked'</script>\x1b[31m"
CHROMIUM_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True, "is_mobile": True}
NUMPY = "/venv/lib/python3.11/site-packages/numpy/core.py"
# The contrast of two CSS colours, as WCAG defines it. A canvas turns any colour into red, green and blue.
CONTRAST = """(element) => {
  const context = document.createElement("canvas").getContext("2d");
  const style = getComputedStyle(element);
  const [one, other] = [style.color, style.backgroundColor].map((colour) => {
    context.fillStyle = colour;
    context.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...context.getImageData(0, 0, 1, 1).data].map((v) => ((v / 255 + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  });
  return Math.max(one / other, other / one);
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        sandboxed = os.geteuid() != 0  # Chromium has no sandbox for root
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS, chromium_sandbox=sandboxed
        )


@pytest.fixture
def show(browser, tmp_path):
    """Open a recording's page, or a page's file. No page may make a request, raise an error or open a dialog."""
    pages, mishaps = [], []

    def opened(source, **options):
        path = source
        if not isinstance(source, os.PathLike):
            path = tmp_path / "page.html"
            html.write(Subject(source, Options()), path)
        page = browser.new_page(**options)
        page.on("request", lambda request: request.url.startswith("file:") or mishaps.append(request.url))
        page.on("pageerror", lambda error: mishaps.append(error))
        page.on("dialog", lambda dialog: mishaps.append(dialog))
        page.goto(path.as_uri())
        pages.append(page)
        return page

    yield opened
    for page in pages:
        page.close()
    assert mishaps == []


def stalling():
    """Four epochs of 50 steps of 40 ms, half of that in `prepare` and half of that in numpy. One step takes 5 s."""
    job = Job()
    for epoch in range(1, 5):
        for index in range(50):
            job.step(4.98 if (epoch, index) == (3, 24) else 0.02, epoch, index)
            job.python(0.01)
            job.spend(0.01, [(FILE, 11, "main"), (FILE, 3, "prepare"), (NUMPY, 1, "sort"), (NUMPY, 9, "partition")])
    return job.recording()


def area_of(page, chart):
    area = page.locator(f"#{chart} .area")
    area.scroll_into_view_if_needed()
    box = area.bounding_box()
    return area, lambda across, down: (box["x"] + across * box["width"], box["y"] + down * box["height"])


def axis_of(page, chart):
    return [int(label) for label in page.locator(f"#{chart} .x-labels span").all_text_contents()]


def test_the_page_answers_in_order_and_fits_a_phone(show):
    page = show(replays.recording("known/serial_map"), **PHONE)
    questions = ["What ran", "What is wrong", "What to change, and for what gain", "The evidence"]
    assert page.locator(".question").all_text_contents() == questions
    assert "optimizer" in page.locator(".card", has_text="compute by part").inner_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_with_no_script_the_charts_and_the_flame_graph_show_and_libraries_unfold(show):
    page = show(stalling(), java_script_enabled=False)
    for chart in ("overlay", "steps"):
        assert page.locator(f"#{chart} .line.is-main").bounding_box()["width"] > 500
    assert page.locator("#overlay .line.is-faint").count() == 4
    assert page.locator("#flame input[type=search]").is_hidden()
    assert page.locator(".frame:visible", has_text="partition").count() == 0
    page.locator("#unfold").check()
    assert page.locator(".frame:visible", has_text="partition").count() == 1


def test_pointing_marks_the_nearest_point_and_names_its_step_and_epoch(show):
    page = show(stalling())
    for chart, across in (("overlay", 0.5), ("steps", 0.58)):
        _, place = area_of(page, chart)
        page.mouse.move(*place(across, 0.1))
        assert page.locator("#tip").inner_text() == "Epoch 3, step 25: 5.0 s"
        assert page.locator(f"#{chart} .marker").is_visible()


def test_a_drag_shows_what_it_selects_and_zooms_to_it(show):
    page = show(stalling())
    area, place = area_of(page, "overlay")
    page.mouse.move(*place(0.4, 0.5))
    page.mouse.down()
    page.mouse.move(*place(0.6, 0.5))
    selected = page.locator("#overlay .selection").bounding_box()["width"]
    assert selected == pytest.approx(0.2 * area.bounding_box()["width"], abs=3)
    page.mouse.up()
    assert axis_of(page, "overlay") == list(range(21, 31))
    page.locator("#overlay .reset").click()
    assert axis_of(page, "overlay")[-1] == 50


def test_a_finger_reads_a_point_and_selects_a_range(show):
    page = show(stalling(), **PHONE)
    _, place = area_of(page, "overlay")
    page.touchscreen.tap(*place(0.5, 0.1))
    assert page.locator("#tip").inner_text() == "Epoch 3, step 25: 5.0 s"
    session = page.context.new_cdp_session(page)
    for kind, across in (("touchStart", 0.2), ("touchMove", 0.4), ("touchMove", 0.6)):
        x, y = place(across, 0.5)
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y}]})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    page.locator("#overlay .reset").wait_for()
    assert 10 < min(axis_of(page, "overlay")) < max(axis_of(page, "overlay")) < 31


def test_the_keyboard_walks_and_zooms_a_chart_and_the_flame_graph(show):
    page = show(stalling())

    def tip_after(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.locator("#tip").inner_text()

    page.keyboard.press("Tab")
    assert tip_after("ArrowRight", "ArrowRight") == "The typical epoch, step 2: 40 ms"
    assert tip_after("ArrowUp") == "Epoch 4, step 2: 40 ms"
    tip_after("Enter")
    assert max(axis_of(page, "overlay")) <= 21
    tip_after("Escape")
    assert max(axis_of(page, "overlay")) == 50

    page.locator(".folded .frame").first.focus()
    assert tip_after("ArrowDown", "ArrowRight", "ArrowDown", "Enter").startswith("prepare (train.py:3): 4.0 s")
    assert page.locator(".frame:focus").bounding_box()["width"] == page.locator(".folded").bounding_box()["width"]


def test_the_flame_graph_is_searched_and_zoomed(show):
    page = show(stalling())
    search, answer = page.locator("#flame input[type=search]"), page.locator("#flame output")
    search.fill("PREPARE")
    share = float(re.fullmatch(r"Matches take ([\d.]+)% of the time\.", answer.inner_text())[1])
    assert share == pytest.approx(100 * 4 / 12.96, abs=0.3)
    search.fill("partition")
    assert answer.inner_text() == "Only folded library frames match."
    frame = page.locator(".folded .frame", has_text="sort")
    frame.click()
    assert frame.bounding_box()["width"] == pytest.approx(page.locator(".folded").bounding_box()["width"], abs=1)
    assert page.locator(".frame:visible", has_text="compute").count() == 0
    assert {"host", "compute"} <= set(page.locator("#flame .legend li").all_text_contents())


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_every_frame_can_be_read(show, theme):
    frames = show(stalling(), color_scheme=theme).locator(".folded .frame")
    assert frames.locator("xpath=self::*[contains(@class, 'library')]").count() > 0
    assert min(frame.evaluate(CONTRAST) for frame in frames.all()) >= 4.5


def test_the_tables_of_tune_and_compare_can_be_read_on_a_phone(show, tmp_path):
    tuning = tfscope.tuning(figures.copy_of(FROZEN.parent / "set-1" / "tune", tmp_path))
    html.write_tuning(tuning, tmp_path / "tune.html")
    sides = (replays.path(f"samples/{name}") for name in ("serial_map", "no_cache"))
    html.write_comparison(tfscope.compare(*sides), tmp_path / "compare.html")
    for name in ("tune.html", "compare.html"):
        page = show(tmp_path / name, **PHONE)
        cells = [cell for cell in page.locator(".wide td").all() if len(cell.text_content()) > 20]
        assert min(cell.bounding_box()["width"] for cell in cells) > 250
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_gpu_use_comes_before_the_advice_and_the_gpus_ops_before_the_hosts(show, shared):
    page = show(load([shared / "public/xplane/pfe-rtx5000-bs32"]))
    assert "21% GPU busy" in " ".join(page.locator(".figures").text_content().split())
    assert "idle: " in page.locator("section").nth(1).inner_text()
    first_op = page.locator(".ops tr").nth(1).inner_text()
    assert "Conv2DBackpropFilter" in first_op and "GPU:0" in first_op


def test_a_death_has_its_traceback_and_the_source_as_it_ran_with_secrets_masked(show, tmp_path):
    script = tmp_path / "job.py"
    script.write_text('def load():\n    password = "hunter2"\n    return shards[9]\n\nload()\n')
    stack = ((str(script), 5, "<module>"), (str(script), 3, "load"))
    sources = Sources(os.getpid())
    sources.cite(frame[:2] for frame in stack)
    recording = steady().recording()
    [rank] = recording.ranks
    ended = replace(rank.latest(Ended), exit_status=1)
    rank.add(*sources.take_listings(), Crash(ended.time_ns, "IndexError", "no shard 9", stack), ended)
    script.write_text("def load():\n    edited = True\n    return shards[9]\n\nload()\n")

    excerpt, traceback = show(recording).locator(".death pre").all_inner_texts()
    assert [line for line in excerpt.splitlines() if line.strip()][:3] == [
        "  1  def load():",
        '  2      password = "***"',
        "> 3      return shards[9]",
    ]
    assert traceback.splitlines()[-3:] == [
        f'  File "{script}", line 3, in load',
        "    return shards[9]",
        "IndexError: no shard 9",
    ]


def test_hostile_names_stay_text(show):
    page = show(steady(function=HOSTILE, text=HOSTILE).recording())
    page.locator(".frame", has_text="onerror=alert(1)").first.hover()
    assert "<img src=" in page.locator("#tip").text_content()
    assert (page.locator("img").count(), "hacked" in page.title()) == (0, False)

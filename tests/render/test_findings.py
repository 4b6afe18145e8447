"""The summary, Markdown, HTML and the terminal UI say the same things about a finding."""

import io
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from tests.built import steady
from tests.screens import Driver, piloted
from tests.test_notebook import Page
from tfscope.analyzers.drilldown import Drilldown
from tfscope.analyzers.job.analysis import analyze
from tfscope.render.blocks import as_markdown
from tfscope.render.diffs import Role, diff_lines
from tfscope.render.findings import finding_views
from tfscope.render.html import as_html
from tfscope.render.report_blocks import finding_blocks
from tfscope.render.summary import print_summary, summary
from tfscope.report.findings import Finding, RemedyName, Saving, Where
from tfscope.tui.subject import Subject

DIFF = """\
--- a/train.py
+++ b/train.py
@@ -16,3 +16,3 @@
 data = load()
-data = data.map(decode)
+data = data.map(decode).cache()
 model.fit(data)
"""
CACHE = Finding(
    id="input-no-cache",
    severity="problem",
    category="input",
    phase="train",
    seconds=1.0,
    share=0.5,
    where=Where("/home/user/train.py", 17),
    evidence="Every epoch decodes the same files.",
    fix="Cache the decoded images.",
    saving_s=Saving(0.5, 0.0, 1.0),
    source="data = data.map(decode)",
    remedy=RemedyName("cache", "identical", tunable=True),
    title="Decoding again and again",
    diff=DIFF,
)


def report_with(*findings, command="python train.py"):
    return replace(analyze(steady().recording()), findings=list(findings), environment={"command": command})


def terminal(report):
    stream = io.StringIO()
    print_summary(report, None, stream)
    return stream.getvalue()


def markdown(report):
    return Page(MarkdownIt().render(as_markdown(finding_blocks(report)))).text


def html(report):
    return Page(as_html(report)).text


def tui(report):
    screens = []

    @piloted
    async def look():
        async with Driver(Subject("job", steady().recording)) as ui:
            screens.append(await ui.press())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Drilldown, "report", lambda *_: report)
        look()
    return screens[0]


in_every_medium = pytest.mark.parametrize("shown", [terminal, markdown, html, tui])


@in_every_medium
def test_a_finding_has_its_place_evidence_fix_diff_gain_and_hints(shown):
    text = shown(report_with(CACHE))
    parts = ["train.py:17", CACHE.evidence, CACHE.fix, "Saves up to 1.0 s", "tfscope tune", "tfscope explain cache"]
    parts += ["-data = data.map(decode)", "+data = data.map(decode).cache()"]
    assert [part for part in parts if part not in text] == []


@pytest.mark.parametrize("shown", [markdown, html, tui])
def test_a_findings_own_title_is_its_heading(shown):
    assert "Decoding again and again" in shown(report_with(CACHE))


@in_every_medium
def test_tune_is_not_offered_for_a_notebook(shown):
    assert "tfscope tune" not in shown(report_with(CACHE, command="notebook"))


@in_every_medium
def test_markup_and_control_characters_in_a_diff_stay_text(shown):
    diff = DIFF + "+[red]<b>`x`</b>[/]\x1b[2J\r\x0c\n ```\n+# *last*\n"
    text = shown(report_with(replace(CACHE, diff=diff)))
    assert r"+[red]<b>`x`</b>[/]\x1b[2J\r\x0c" in text
    assert " ```" in text
    assert "+# *last*" in text


@pytest.mark.parametrize("shown", [terminal, markdown, html])
def test_explain_is_mentioned_once_with_every_rule(shown):
    prefetch = replace(CACHE, remedy=RemedyName("prefetch", "identical"))
    text = shown(report_with(CACHE, prefetch, CACHE, replace(CACHE, remedy=None)))
    assert text.count("tfscope explain") == 1
    assert "cache (1, 3), prefetch (2)" in text


@in_every_medium
def test_explain_is_not_mentioned_without_a_remedy(shown):
    assert "tfscope explain" not in shown(report_with(replace(CACHE, remedy=None)))


def test_the_summary_gives_the_source_line_once_and_no_headers():
    lines = terminal(report_with(CACHE)).splitlines()
    first = lines.index("1. train.py:17")
    assert lines[first + 3 : first + 7] == ["   " + line for line in DIFF.splitlines()[3:]]


def test_the_summary_says_where_an_edit_is_when_it_is_not_at_the_findings_line():
    finding = replace(CACHE, where=Where("/home/user/images.py", 17), source="return decode_jpeg(raw)")
    lines = terminal(report_with(finding)).splitlines()
    first = lines.index("1. images.py:17  return decode_jpeg(raw)")
    assert lines[first + 3 : first + 5] == ["   train.py:16", "    data = load()"]


def test_the_summary_cuts_a_long_diff_and_a_page_does_not():
    report = report_with(replace(CACHE, diff=DIFF + "".join(f"+x{number} = 0\n" for number in range(100))))
    assert "+x7 = 0\n   … and 92 more lines" in terminal(report)
    assert "+x99 = 0" in html(report)


def test_added_lines_are_green_and_removed_ones_red():
    styles = {text.plain.strip(): [span.style for span in text.spans] for text in summary(report_with(CACHE), None)}
    assert styles["+data = data.map(decode).cache()"] == ["green"]
    assert styles["-data = data.map(decode)"] == ["red"]


def test_source_that_starts_like_a_header_is_not_one():
    lines = diff_lines("--- a/x.py\n+++ b/x.py\n@@ -1 +1 @@\n--- a comment in SQL\n+++ counter\n")
    assert [line.role for line in lines] == [Role.FILE, Role.FILE, Role.HUNK, Role.REMOVED, Role.ADDED]


@pytest.mark.parametrize(("high_s", "is_explained"), [(1.0, False), (1.3, True)])
def test_a_range_that_passes_the_time_that_is_blamed_says_why(high_s, is_explained):
    [view] = finding_views(report_with(replace(CACHE, saving_s=Saving(0.9, 0.6, high_s, "simulated"))))
    assert view.gain.endswith("The upper end allows for other work that it slows down.") == is_explained


@pytest.mark.parametrize(("expected_s", "is_doubted"), [(0.75, False), (0.05, True)])
def test_a_bound_on_a_doubtful_change_is_not_given_alone(expected_s, is_doubted):
    [view] = finding_views(report_with(replace(CACHE, saving_s=Saving(expected_s, 0.0, 1.0, "bound"))))
    assert view.gain.endswith("It may well gain nothing.") == is_doubted


def test_a_bound_on_the_speed_up_is_rounded_up():
    report = report_with(CACHE)
    bound = Saving(0.4, 0.0, report.wall_s * (1 - 1 / 1.13), "bound")
    [view] = finding_views(replace(report, findings=[replace(CACHE, saving_s=bound)]))
    assert "at most 1.2× as fast" in view.gain

"""The example notebook, in a real kernel that may not use ptrace; and results as a notebook shows them."""

import json
import os
import pickle
import re
import shutil
import sys
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from pathlib import Path

import pytest
from IPython.core.formatters import DisplayFormatter

import tfscope
from tests.built import steady
from tests.screens import FROZEN
from tfscope.analyzers.compare.comparison import compare, run_of_ranks
from tfscope.analyzers.job.analysis import analyze, ranks_of
from tfscope.displayable import DisplayableReport, DisplayableTuning
from tfscope.render.as_json import as_json
from tfscope.render.html import cell_html
from tfscope.report import Report
from tfscope.report.comparison import Ratio
from tfscope.report.findings import Where
from tfscope.report.options import Options
from tfscope.report.tuning import Trial, Tuning

CELLS = json.loads((Path(__file__).parents[1] / "samples/notebook.ipynb").read_text())["cells"]
LOAD, SET_UP, FIT, FIX, TABLE = ("".join(cell["source"]) for cell in CELLS if cell["cell_type"] == "code")
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@dataclass
class Output:
    status: str = ""
    number: int = 0
    streams: dict = field(default_factory=lambda: {"stdout": "", "stderr": ""})
    lines: list = field(default_factory=list)
    kinds: list = field(default_factory=list)
    text: str = ""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    manager = pytest.importorskip("jupyter_client.manager")
    home = tmp_path_factory.mktemp("notebook")
    no_ptrace = ["setpriv", "--bounding-set", "-sys_ptrace"] if os.geteuid() == 0 and shutil.which("setpriv") else []
    kernel = manager.KernelManager(connection_file=str(home / "kernel.json"))
    kernel.kernel_spec.argv = [*no_ptrace, sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    # Under pytest a kernel does not forward descriptor 2, which is where TensorFlow logs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "TF_CPP"))}
    kernel.start_kernel(cwd=home, env=environment | {"IPYTHONDIR": str(home), "TFSCOPE_HOME": str(home / "state")})
    client = kernel.client()
    client.start_channels()
    client.wait_for_ready(120)

    def run(code, interrupt=False):
        found = Output()

        def take(message):
            kind, content = message["msg_type"], message["content"]
            found.kinds.append(kind)
            if kind == "stream":
                found.streams[content["name"]] += content["text"]
            elif kind == "update_display_data":
                found.lines.append(content["data"]["text/plain"])
                if interrupt and "line 5" in found.lines[-1] and "interrupted" not in found.kinds:
                    found.kinds.append("interrupted")
                    kernel.interrupt_kernel()
            elif "text/html" in content.get("data", {}):
                found.text = Page(content["data"]["text/html"]).text

        reply = client.execute_interactive(code, output_hook=take, timeout=240, stop_on_error=False)["content"]
        found.status, found.number = reply.get("ename", "ok"), reply["execution_count"]
        return found

    assert [run(cell).status for cell in (LOAD, "import ctypes; ctypes.CDLL(None).prctl(4, 0)")] == ["ok", "ok"]
    yield run
    client.stop_channels()
    kernel.shutdown_kernel(now=True)


@pytest.mark.slow
def test_a_slow_cell_is_explained_and_its_fix_is_measured(run):
    # The sleep keeps the input the largest cost on a machine whose other work slows the model down.
    assert "return np.median(" in SET_UP
    run("import time")
    number = run(SET_UP.replace("return np.median(", "return time.sleep(0.08) or np.median(")).number
    slow = run(FIT)
    assert slow.status == "ok" and all("dataset_op.cc" in line for line in slow.streams["stderr"].splitlines())
    assert slow.text.startswith("Input-bound") and "128 steps in 4 epochs" in slow.text
    assert f"Cell {number}, line 8" in slow.text and "> " in slow.text and "def features(rows):" in slow.text
    assert "ipykernel" not in slow.text and "last run" not in slow.text
    assert any("steps/s" in line for line in slow.lines) and slow.lines[-1] == ""
    # The line has one output, ahead of the progress bar, and the report has the other.
    assert slow.kinds.index("display_data") < slow.kinds.index("stream")
    assert slow.kinds.count("display_data") == 2 and "32/32" in slow.streams["stdout"]
    assert "input" in run(TABLE).text
    run(FIX)
    fast = run(FIT)
    # Whether four epochs prove the gain depends on the machine's noise, so the verdict is tested on stored data.
    assert fast.streams["stderr"] == "" and "128 steps in 4 epochs" in fast.text
    assert re.search(r"the last run \(95%: [\d.]+ to [\d.]+\), for each step", fast.text), fast.text
    assert "def features(rows):" not in fast.text


def test_a_cell_that_got_faster_says_by_how_much():
    slow, fast = (steady(host_s=host_s).recording() for host_s in (0.03, 0.01))
    runs = [[run_of_ranks([each.whole for each in ranks_of(recording, Options())], "")] for recording in (slow, fast)]
    change = compare(*runs, "the last run", "this run")
    assert "This run is 2.00× faster than the last run" in Page(cell_html(analyze(fast), {}, change, "r")).text


def test_an_interrupted_cell_has_its_report_and_its_own_lines(run):
    source = "%%tfscope\nimport time, tfscope\nwhile True:\n    tfscope.step()\n    time.sleep(0.05)"
    stopped = run(source, interrupt=True)
    assert stopped.status == "KeyboardInterrupt" and "cut short by KeyboardInterrupt" in stopped.text
    assert f"Cell {stopped.number}, line 5" in stopped.text


@pytest.mark.parametrize(("line", "status"), [("", "ZeroDivisionError"), ("1x", "UsageError"), ("-o /", "UsageError")])
def test_a_cell_that_fails_or_cannot_be_recorded_is_an_error(run, line, status):
    assert run(f"%%tfscope {line}\n1 / 0").status == status


def results():
    report = analyze(steady(function=HOSTILE, text=HOSTILE).recording())
    trial = Trial(HOSTILE, "cache", Where("train.py", 3), Ratio(2, 1.8, 2.2), "identical", True)
    tuning = Tuning(1, trial.speedup, "identical", "a.patch", [trial], True, diff=f"+{HOSTILE}\n")
    comparison = replace(tfscope.compare(FROZEN, epochs=(3, 4)), b=HOSTILE)
    return DisplayableReport.of(report), comparison, DisplayableTuning.of(tuning)


def test_each_result_shows_itself_with_no_script_and_its_names_stay_text():
    for result in results():
        page = Page(result._repr_html_())
        assert HOSTILE in page.text and not page.tags & {"img", "script", "style", "link"}


def test_what_the_api_returns_displays_as_html_and_as_text_even_after_pickling(tmp_path):
    (tmp_path / "tune.json").write_text(as_json(results()[-1]))
    report = tfscope.analyze(FROZEN)
    assert isinstance(report, Report)
    returned = {
        "Host-bound": report,
        "the time of": tfscope.compare(FROZEN, FROZEN),
        "as fast, confirmed": tfscope.tuning(tmp_path),
    }
    for words, result in returned.items():
        shown, _ = DisplayFormatter().format(pickle.loads(pickle.dumps(result)))
        assert words in shown["text/html"] and words in shown["text/plain"]


def test_each_of_a_results_tables_opens_in_pandas():
    pytest.importorskip("pandas")
    report = tfscope.analyze(FROZEN)
    assert report.to_pandas().loc[0, "where.line"] == 20
    # The manual shows this recording, with 10.7 s of training and 5.7 s between epochs.
    assert report.to_pandas("ledger")["seconds"].sum() == pytest.approx(10.7 + 5.7, abs=0.1)
    for result in (report, *results()):
        assert [len(result.to_pandas(name)) for name in result.TABLES] == [
            len(getattr(result, n)) for n in result.TABLES
        ]
    with pytest.raises(ValueError, match="choose one of findings"):
        report.to_pandas("steps")


@pytest.mark.parametrize(
    ("file", "place"),
    [
        ("<cell 7>", "Cell 7, line 3"),
        ("<ipython-input-7-0a1b2c>", "Cell 7, line 3"),
        ("/tmp/ipykernel_41/2986.py", "A cell, line 3"),
        ("/home/a/cell 7.py", "cell 7.py:3"),
    ],
)
def test_a_cells_place(file, place):
    assert Where(file, 3).place == place

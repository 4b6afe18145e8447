"""Each export opens in the tool that it is for, with the report's totals."""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import urllib.request
from collections import Counter, defaultdict

import pandas as pd
import psutil
import pytest
from markupsafe import escape

from tests.processes import started
from tests.recorded import analyzed, tfscope
from tfscope.export import pprof


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "r"
    done = tfscope("demo", "numpy_between_epochs", "-o", path)
    assert (done.returncode, "150 steps in 5 epochs" in done.stderr) == (0, True), done.stderr
    return path, analyzed(path)


@pytest.fixture
def export(recorded, tmp_path):
    def write(format_, *options):
        done = tfscope("export", recorded[0], "--format", format_, "-o", tmp_path / "out", *options)
        assert done.returncode == 0, done.stderr
        return tmp_path / "out"

    return write


def spent(ledger):
    return pytest.approx({category: seconds for category, seconds in ledger.items() if seconds > 1e-9}, abs=1e-5)


def test_pprof_samples_sum_to_the_ledger(export, recorded):
    profile, totals = pprof.profile_class().FromString(gzip.decompress(export("pprof").read_bytes())), Counter()
    for sample in profile.sample:
        labels = {profile.string_table[label.key]: profile.string_table[label.str] for label in sample.label}
        totals[labels["category"]] += sample.value[0] / 1e9
    assert +totals == spent(recorded[1]["ledger"])


@needs("go")
def test_pprof_itself_finds_the_function_in_one_epoch(export, recorded):
    command = ["go", "tool", "pprof", "-top", "-unit=ms", "-nodefraction=0", "-symbolize=none", "-tagfocus=epoch=^3$"]
    top = subprocess.run([*command, export("pprof")], capture_output=True, text=True, check=True).stdout
    shown_ms, total_ms = map(float, re.search(r"accounting for ([\d.]+)ms.* of ([\d.]+)ms total", top).groups())
    assert shown_ms == pytest.approx(recorded[1]["epochs"][2]["wall_s"] * 1e3, abs=0.1)
    assert total_ms == pytest.approx(recorded[1]["wall_s"] * 1e3, abs=0.1)
    assert "cluster_labels" in top


def test_speedscope_weights_sum_to_the_ledger(export, recorded):
    document, totals = json.loads(export("speedscope").read_text()), Counter()
    [profile] = document["profiles"]
    for stack, seconds in zip(profile["samples"], profile["weights"], strict=True):
        totals[document["shared"]["frames"][stack[0]]["name"]] += seconds
    assert +totals == spent(recorded[1]["ledger"])


def test_perfetto_has_steps_stacks_ops_and_counters_and_its_slices_nest(export, recorded):
    events, tracks = json.loads(export("perfetto").read_text())["traceEvents"], defaultdict(list)
    names = Counter(event["name"] for event in events)
    assert (names["train step"], names["memory.rss_bytes"] > 0) == (150, True)
    assert any("MatMul" in name for name in names) and any(name.startswith("cluster_labels") for name in names)
    counted = [
        event
        for event in events
        if event["name"] in ("train", "between_epochs") and "index" not in event.get("args", {"index": 0})
    ]
    assert sum(event["dur"] for event in counted) / 1e6 == pytest.approx(recorded[1]["wall_s"])
    for event in (event for event in events if event["ph"] == "X"):
        start, ends = round(event["ts"] * 1e3), tracks[event["tid"]]
        ends[:] = [end for end in ends if end > start]
        assert not ends or start + round(event["dur"] * 1e3) <= ends[-1], event
        ends.append(start + round(event["dur"] * 1e3))


def test_parquet_opens_in_pandas(export, recorded):
    ledger = pd.read_parquet(export("parquet"))
    assert ledger[ledger.seconds > 0].groupby("category").seconds.sum().to_dict() == spent(recorded[1]["ledger"])
    assert pd.read_parquet(export("parquet", "--table", "steps")).groupby("epoch")["count"].sum().tolist() == [30] * 5
    assert pd.read_parquet(export("parquet", "--table", "ops")).name[0] == recorded[1]["ops"][0]["name"]
    assert "cpu.process_s" in set(pd.read_parquet(export("parquet", "--table", "counters")).name)


@needs("dot")
def test_graphviz_lays_out_the_op_graph(export):
    layout = subprocess.run(["dot", "-Tplain", export("dot")], capture_output=True, text=True, check=True)
    assert ("MatMul" in layout.stdout, "\nedge " in layout.stdout, layout.stderr) == (True, True, "")


def test_markdown_has_the_ledger_and_the_line(export):
    page = export("markdown").read_text()
    assert "| total | 100% |" in page
    assert "cluster_labels" in page


def test_a_failed_export_is_one_line_and_keeps_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    (tmp_path / "log.txt").write_text("".join(f"INFO:tensorflow:global_step/sec: {n}\n" for n in range(5, 25)))
    done = tfscope("export", tmp_path / "log.txt", "--format", "dot", "-o", tmp_path / "out")
    assert (done.returncode, done.stderr.count("\n"), (tmp_path / "out").read_text()) == (2, 1, "old")


def test_the_page_has_the_verdict_and_the_source_around_the_finding(export, recorded):
    page, finding = export("html").read_text(), recorded[1]["findings"][0]
    assert f"<h2>{escape(recorded[1]['verdict']['summary'])}</h2>" in page
    listing = re.search(r"<pre.*?</pre>", page)[0]
    assert listing.count("&#10;") > 2 and str(escape(finding["source"])) in listing


def test_a_file_name_that_is_not_utf_8_is_spelled_out_in_every_export(tmp_path):
    log = tmp_path / os.fsdecode(b"caf\xe9.log")
    log.write_text("".join(f"INFO:tensorflow:global_step/sec: {n}\n" for n in range(5, 25)))
    for format_ in ("html", "markdown", "speedscope", "pprof", "perfetto", "parquet"):
        done = tfscope("export", log, "--format", format_, "-o", tmp_path / format_)
        assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    assert "Profile of caf" in (tmp_path / "html").read_text()
    for command in (("analyze", log, "--json"), ("compare", log, log, "--json", "--html", tmp_path / "both")):
        done = tfscope(*command)
        assert json.loads(done.stdout)["schema"] == 1, done.stderr


def test_a_comparison_is_written_as_a_page_but_not_over_another_file(recorded, tmp_path):
    command, page = ("compare", recorded[0], "--epochs", 2, 3, "--json", "--html"), tmp_path / "page.html"
    verdict = json.loads(tfscope(*command, page).stdout)["verdict"]
    assert verdict in page.read_text().lower() and "<script" not in page.read_text()
    page.write_text("mine")
    assert (tfscope(*command, page).returncode, page.read_text()) == (2, "mine")


@pytest.mark.slow
def test_xprof_listens_on_loopback_alone_and_shows_step_times(recorded):
    before, direct = set(recorded[0].rglob("*")), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with started(sys.executable, "-m", "tfscope", "xprof", recorded[0]) as server:
        address = re.search(r"http://\S+", server.stdout.readline())[0] + "data/plugin/profile/"

        def get(route):
            answer = direct.open(address + route).read()
            return gzip.decompress(answer) if answer.startswith(b"\x1f\x8b") else answer

        run = min(json.loads(get("runs")))
        [host] = json.loads(get(f"hosts?run={run}&tag=overview_page"))
        overview = get(f"data?run={run}&tag=overview_page&host={host['hostname']}").decode()
        assert {each.laddr.ip for each in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
        server.terminate()
        assert server.wait() == 0
    assert float(re.search(r'"steptime_ms_average": ?"([\d.]+)"', overview)[1]) > 0
    assert set(recorded[0].rglob("*")) == before

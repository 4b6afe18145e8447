"""`tfscope bench` and `tfscope compare`, on real commands."""

import json
import shlex
import signal
import sys

import pytest

from tests.processes import eventually, started
from tests.recorded import tfscope
from tfscope.bench import plan as plans
from tfscope.recording import InputError
from tfscope.render.blocks import as_markdown

pytestmark = pytest.mark.slow

JOB = """
import json, sys, time, tfscope
for epoch in range(2):
    tfscope.epoch()
    for _ in range(10):
        tfscope.step(8)
        time.sleep(float(sys.argv[1]) * (1 + epoch))
print("F1: 0.1\\nF1: 0.75")
json.dump({"test": {"loss": [3, 0.25]}}, open(sys.argv[2] + "/scores.json", "w"))
"""
MATRIX = f"""
runs = 3
warmup = 0
[commands]
train = "{{python}} job.py {{config}} {{out}}"
[configurations]
fast = "0.01"
slow = "0.15"
broken = "nonsense"
[interpreters]
this = "{sys.executable}"
[metrics]
f1 = {{ pattern = 'F1: (\\S+)' }}
loss = {{ file = "{{out}}/scores.json", key = "test.loss" }}
"""


@pytest.fixture(scope="module")
def benched(tmp_path_factory):
    directory = tmp_path_factory.mktemp("a bench")
    (directory / "job.py").write_text(JOB)
    (directory / "matrix.toml").write_bytes(MATRIX.replace("\n", "\r\n").encode("utf-8-sig"))
    done = tfscope("bench", directory / "matrix.toml", "-o", directory / "out", "--json")
    return directory / "out", done.returncode, json.loads(done.stdout)


def test_a_slower_case_is_found_and_the_jobs_own_metrics_are_read(benched):
    [comparison] = benched[2]["comparisons"]
    assert (comparison["b"], comparison["verdict"], comparison["runs"]) == ("slow", "slower", [3, 3])
    assert (comparison["metrics"]["f1"]["b"], comparison["metrics"]["loss"]["a"]) == (0.75, 0.25)
    assert comparison["metrics"]["train_s"]["b"] >= 9 * 0.15 + 9 * 0.3  # all sleeps but the first and the last


def test_a_failing_case_is_reported_given_up_and_fails_the_command(benched):
    path, status, report = benched
    broken = report["cases"][2]
    assert (status, broken["runs"], len(broken["failures"])) == (1, 0, 2)
    assert "could not convert string to float" in broken["failures"][0]["last_line"]
    assert "| fast | 3 |" in (path / "report.md").read_text()


@pytest.mark.parametrize(("order", "percent", "status"), [((1, 2), 10, 1), ((1, 2), 50_000, 0), ((2, 1), 10, 0)])
def test_compare_gates_on_two_sets_of_runs(benched, order, percent, status):
    done = tfscope("compare", *(benched[0] / f"case-{number}" for number in order), "--fail-slower", percent)
    assert (done.returncode, "from 3 runs against 3" in done.stdout) == (status, True)


def test_compare_takes_two_epochs_of_one_run(benched):
    recording = benched[2]["cases"][1]["recordings"][0]
    assert json.loads(tfscope("compare", recording, "--epochs", 1, 2, "--json").stdout)["ratio"]["estimate"] > 1.3
    missing = tfscope("compare", recording, "--epochs", 1, 9)
    assert (missing.returncode, "it has epochs 1 to 2" in missing.stderr) == (2, True)


def test_an_interrupted_benchmark_carries_on_where_it_stopped(tmp_path):
    count = shlex.quote(str(tmp_path / "count"))
    command = f"echo >> {count}; [ $(wc -l < {count}) != 3 ] || exec sleep 60"
    arguments = ["bench", "--case", f"a={command}", "--case", f"b={command} ", "--runs", 2, "--warmup", 0, "--json"]
    with started(sys.executable, "-m", "tfscope", *arguments, cwd=tmp_path) as process:
        eventually(lambda: (tmp_path / "count").exists() and (tmp_path / "count").read_text() == "\n" * 3)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130
    report = json.loads(tfscope(*arguments, cwd=tmp_path).stdout)
    assert [(case["runs"], case["failures"]) for case in report["cases"]] == [(2, []), (2, [])]
    assert (tmp_path / "count").read_text() == "\n" * 5


@pytest.mark.parametrize(
    ("options", "enough"), [(["--precision", 10**9], True), (["--precision", 0.01, "--budget", 1], False)]
)
def test_rounds_stop_at_the_precision_or_the_budget(tmp_path, options, enough):
    done = tfscope(
        "bench", "--case", "a=sleep 0.2", "--case", "b=sleep .2", "--warmup", 0, "--json", *options, cwd=tmp_path
    )
    report = json.loads(done.stdout)
    assert ([case["runs"] for case in report["cases"]], not report["warnings"]) == ([3, 3], enough)


def test_a_matrix_is_every_combination_with_paths_quoted(tmp_path):
    text = '[commands]\nx="go {config} {dataset}"\n[configurations]\na="-a 1"\nb="{dataset}"\n'
    text += '[datasets]\nd="my $data"\ne="e"'
    (tmp_path / "m.toml").write_text(text)
    cases = {case.name: case.command for case in plans.from_file(tmp_path / "m.toml")[0].cases}
    assert cases == {
        "a/d": "go -a 1 'my $data'",
        "a/e": "go -a 1 e",
        "b/d": "go {dataset} 'my $data'",
        "b/e": "go {dataset} e",
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "between 1 and"),
        ("runs = ", "Invalid value"),
        ("rnus = 3", "unknown field `rnus`"),
        ('[commands]\nx = "go {dataset}"', "has no values for {dataset}"),
        ('[commands]\nx = "go"\n[metrics]\nf1 = {pattern = "("}', "not valid"),
        ("a = " + "[" * 5000, "m.toml"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(InputError) as refused:
        plans.from_file(tmp_path / "m.toml")
    assert cause in str(refused.value)


def test_names_stay_text_in_markdown():
    page = as_markdown([[["case"], ["a|b <img> [x](y) *z* train_s\n"]]])
    assert page.splitlines()[2] == r"| a\|b \<img\> \[x\](y) \*z\* train_s\\n |"

"""Users' text and long names, in a terminal or a log."""

import io

from tests.built import steady
from tfscope.analyzers.compare.comparison import compare, run_of
from tfscope.analyzers.job.analysis import ranks_of
from tfscope.render.blocks import print_blocks
from tfscope.render.plain import as_text
from tfscope.report.findings import Where
from tfscope.report.options import Options
from tfscope.report.text import MAX_OP_NAME, printable


def test_spaces_of_any_width_are_kept_and_what_a_terminal_acts_on_is_spelled_out():
    assert printable("学習\u3000開始\u00a0می\u200cرود") == "学習\u3000開始\u00a0می\u200cرود"
    assert printable("a\x1b[2J\u202e\u2028\udce9") == r"a\x1b[2J\u202e\u2028\udce9"


def test_a_long_op_name_keeps_its_layer_and_its_end():
    name = "gradient_tape/" + "functional_1/encoder_block_11/" * 4 + "dense_2/MatMul:MatMul"
    said = str(Where(op=name))
    assert len(said) <= MAX_OP_NAME and said.startswith("grad") and said.endswith("dense_2/MatMul")


def test_no_word_is_split_across_the_lines_of_a_log():
    path = "/data/" + "experiment-7/" * 12 + "fix.patch"
    row = ["steps_per_execution=32 " * 3, path, "a_rather_long_function_name_that_fills_a_column", "why " * 30]
    log = io.StringIO()
    print_blocks([f"Apply it with git apply {path} and run again.", [["a", "b", "c", "d"], row]], log)
    words = log.getvalue().split()
    assert (words.count(path), words.count("steps_per_execution=32"), words.count(row[2])) == (2, 3, 1)


def test_a_comparison_says_what_its_seconds_are_for_and_gives_the_throughput():
    jobs = steady(steps=101, host_s=0.03), steady(steps=201, host_s=0.01)
    before, after = (run_of(ranks_of(job.recording(), Options())[0].whole, "job") for job in jobs)
    text = " ".join(as_text(compare([before], [after], "old", "new")).split())
    assert "The ratio is of the time for each step" in text
    assert "from 25 to 50 steps/s, and from 800 to 1,600 examples/s" in text
    assert "totals for 200 steps, as in new" in text

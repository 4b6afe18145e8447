"""Which `for` loops a rehearsal may shorten."""

import pytest

from tfscope.tune.loops import with_marked_loops


def marked(source):
    """Run the marked source, and return what each marked loop was given."""
    seen = []

    def mark(items, is_index):
        seen.append((items, is_index))
        return items

    names = {"__tfscope_pass__": mark, "x": [1, 2], "env": type("Env", (), {"step": print})}
    exec(with_marked_loops(source), names)
    return seen


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("for row in x: pass", [([1, 2], False)]),
        ("for number, row in enumerate(x, 1): pass", [([1, 2], False)]),
        ("for row in 1, 2: pass", [((1, 2), False)]),
        ("for i in range(2):\n  start = i * 1\n  x[start:]", [(range(2), True)]),
        ("for row in x:\n  for other in ():\n    break", [([1, 2], False)]),
        ("for i in range(2): pass", []),
        ("for i in range(9): x[i % 2]", []),
        ("for i in range(2): x[i] = 0", []),
        ("for epoch in range(2): x[epoch]", []),
        ("for i in range(2): env.step(x[i])", []),
        ("for row in x:\n  if row: break", []),
        ("def rows():\n  for row in x: yield row\nlist(rows())", []),
    ],
)
def test_only_a_loop_that_may_be_a_pass_over_data_is_marked(source, expected):
    assert marked(source.encode()) == expected


def test_the_encoding_and_the_lines_are_kept():
    source = "# coding: latin-1\r\nfor é in ['ü',\r\n  'ß']: pass\r\n".encode("latin-1")
    assert marked(source) == [(["ü", "ß"], False)]
    assert with_marked_loops(source).count(b"\r\n") == 3


def test_a_file_that_does_not_parse_is_left_alone():
    assert with_marked_loops(b"for x in") == b"for x in"

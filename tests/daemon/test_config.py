import pytest

from tfscope.daemon.config import load_config
from tfscope.recording import InputError


def test_the_first_matching_rule_decides_in_a_file_saved_on_windows(tmp_path):
    rules = "[[match]]\ncommand = 'eval'\naction = 'ignore'\n[[match]]\ncommand = '\\.py'\naction = 'inject'\n"
    (tmp_path / "c.toml").write_bytes(rules.replace("\n", "\r\n").encode("utf-8-sig"))
    config = load_config(tmp_path / "c.toml")
    commands = (["python", "eval.py"], ["python", "a.py"], ["rasa"])
    assert [config.rule_for(command) for command in commands] == ["ignore", "inject", None]


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("max_disk = 1", "unknown field `max_disk`"),
        ("detail_hours = -1", "detail_hours"),
        ("scan_s = nan", "scan_s"),
        ("default = 'poke'", "poke"),
        ("[[match]]\ncommand = '('\naction = 'inject'", "not a regular expression"),
        ("= 1", "line 1"),
        ("a = " + "[" * 5000, "nested"),
        ("#" * 2**21, "at most"),
    ],
    ids=lambda value: value[:16],
)
def test_a_mistake_is_named_with_its_file(tmp_path, text, says):
    (tmp_path / "c.toml").write_text(text)
    with pytest.raises(InputError, match=rf"c\.toml: .*{says}"):
        load_config(tmp_path / "c.toml")

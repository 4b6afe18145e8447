"""Which source lines a recording keeps."""

import os

from tfscope.collectors.source.lines import Sources
from tfscope.recording.tables import FrameInterner
from tfscope.storage.sources import source_of

IMPORT = ("<frozen importlib._bootstrap>", 1176, "_find_and_load")


def test_installed_code_is_cited_when_it_runs_but_not_while_it_is_imported(tmp_path):
    own, installed = tmp_path / "train.py", tmp_path / "site-packages" / "trainer.py"
    installed.parent.mkdir()
    own.write_text("mine = 1\n")
    installed.write_text("theirs = 2\n")
    sources, interner = Sources(os.getpid()), FrameInterner()

    def cited(*stack):
        interner.intern(stack)
        return [note.text for note in sources.cite_frames(interner.take())]

    assert cited(IMPORT, (str(own), 1, "<module>")) == ["mine = 1"]
    assert cited(IMPORT, (str(installed), 1, "decorate")) == []
    assert cited((str(installed), 1, "fit")) == ["theirs = 2"]


def test_the_lines_around_a_cited_one_are_listed_once_and_the_file_is_not_read_after_an_edit(tmp_path):
    script = tmp_path / "train.py"
    script.write_text("\n".join(f"x = {number}" for number in range(1, 21)))
    sources = Sources(os.getpid())
    sources.cite([(str(script), 2), (str(script), 4), (str(script), 20)])
    listings = sources.take_listings()
    spans = [(listing.first_line, listing.text.split("\n")[-1]) for listing in listings]
    assert (spans, sources.take_listings()) == ([(1, "x = 5"), (6, "x = 7"), (17, "x = 20")], [])
    assert source_of(listings[0])[11] == "x = 12"
    script.write_text(script.read_text().replace("x = 12", "x = 12 + 1"))
    assert source_of(listings[0]) is None

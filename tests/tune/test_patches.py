"""Patches that tune writes, and those that it is given."""

import subprocess

import pytest

from tfscope.recording import InputError
from tfscope.tune.patches import Project

PATCH = "--- a/src/job.py\n+++ b/src/job.py\n@@ -1,2 +1,2 @@\n # é\n-x = 1\n+x = 2\n"


@pytest.fixture
def project(tmp_path):
    (tmp_path / "job" / "src").mkdir(parents=True)
    (tmp_path / "job/src/job.py").write_text("# é\nx = 1\n")
    return Project(tmp_path / "job")


@pytest.mark.parametrize("tool", [["git", "apply"], ["patch", "-p1", "--binary", "-i"]])
def test_git_and_patch_take_the_diff_below_a_repositorys_root(project, tmp_path, tool):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (project.directory / "my job.py").write_bytes(b"a\r\nb\x0c\xe9\r\nc")
    files = {project.directory / "my job.py": b"a\r\nb\x0c\xe9\r\nd", project.directory / "new.py": b"n\n"}
    (tmp_path / "p").write_bytes(project.diff(files, project.directory))
    subprocess.run([*tool, tmp_path / "p"], cwd=project.directory, check=True, capture_output=True)
    assert {path: path.read_bytes() for path in files} == files


@pytest.mark.parametrize(
    "saved",
    [
        PATCH.encode(),
        PATCH.replace("\n", "\r\n").encode("utf-16"),
        PATCH.rstrip().encode("utf-8-sig"),
        PATCH.replace("a/", "").replace("b/", "").encode(),
        ("diff --git a/job/src/job.py b/job/src/job.py\n" + PATCH.replace("/src", "/job/src")).encode(),
        PATCH.replace("a/src/job.py", "src/job.py.orig").replace("b/", "").encode(),
    ],
)
def test_a_patch_is_read_however_it_was_saved_and_the_file_is_untouched(project, tmp_path, saved):
    (tmp_path / "p").write_bytes(saved)
    path = project.directory / "src/job.py"
    assert (project.with_patch({}, tmp_path / "p"), path.read_text()) == (
        {path: "# é\nx = 2\n".encode()},
        "# é\nx = 1\n",
    )


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_latin_1_patch_keeps_its_bytes(project, tmp_path, newline):
    path = project.directory / "src/job.py"
    path.write_bytes(b"# \xe9\nx = 1\n")
    (tmp_path / "p").write_bytes(PATCH.replace("x = 2", "x = 'ü'").replace("\n", newline).encode("latin-1"))
    assert project.with_patch({}, tmp_path / "p") == {path: b"# \xe9\nx = '\xfc'\n"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (PATCH.replace("x = 1", "y = 1"), "does not apply"),
        ("not a patch", "does not apply"),
        (PATCH.replace("/src", "/../other"), "outside the project"),
    ],
)
def test_a_bad_patch_is_refused_by_name(project, tmp_path, text, said):
    (tmp_path / "bad.patch").write_text(text)
    with pytest.raises(InputError, match=f"bad.patch: .*{said}"):
        project.with_patch({}, tmp_path / "bad.patch")


def test_a_file_that_was_edited_meanwhile_is_noticed_and_applying_keeps_the_mode(project):
    files = {(path := project.directory / "src/job.py"): b"new\n# \xc3\xa9\nx = 1\n"}
    path.chmod(0o751)
    assert (project.original_line(files, path, 3), project.changed_since(files)) == (2, [])
    project.apply(files)
    assert (path.read_bytes(), path.stat().st_mode & 0o777, project.changed_since(files)) == (
        files[path],
        0o751,
        [path],
    )


def test_an_edit_outside_the_working_directory_applies_at_the_top_of_the_work_tree(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "scripts").mkdir()
    (library := tmp_path / "data.py").write_text("rows = 1\n")
    project, files = Project(tmp_path / "scripts"), {library: b"rows = 2\n"}
    assert project.base_for([tmp_path / "scripts/train.py"]) == tmp_path / "scripts"
    assert project.base_for(files) == tmp_path
    (tmp_path / "p").write_bytes(project.diff(files, tmp_path))
    assert project.with_patch({}, tmp_path / "p") == files
    subprocess.run(["patch", "-p1", "-i", "p"], cwd=tmp_path, check=True)
    assert library.read_text() == "rows = 2\n"

"""tfscope deletes or overwrites only what it made."""

import json
import os

import pytest

from tests.processes import tfscope
from tests.screens import FROZEN
from tfscope.bench.journal import Journal, Result
from tfscope.bench.plan import from_options
from tfscope.daemon.config import Config
from tfscope.daemon.service import Daemon
from tfscope.daemon.thinning import drop_windows
from tfscope.export.earlier import is_export
from tfscope.live import naming
from tfscope.live.naming import claim, claimed
from tfscope.recording import InputError
from tfscope.recording.notes import Notice, Window
from tfscope.storage import manifest, store
from tfscope.storage.home import recordings_directory


def tree(path):
    return {each: (each.stat().st_mode, each.is_file() and each.read_bytes()) for each in path.rglob("*")}


def put(path, text="mine"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    "names", [["train_manifest.json"], ["manifest.json"], ["manifest.json", "processes/a/b"], ["processes/notes.txt"]]
)
def test_a_directory_with_the_users_files_is_refused_and_left_as_it_was(tmp_path, names):
    for name in names:
        put(tmp_path / "data" / name)
    before = tree(tmp_path)
    with pytest.raises(InputError, match="holds other files"), claimed(tmp_path / "data", ["job"]):
        pass
    assert tree(tmp_path) == before


@pytest.mark.parametrize("output", ["empty", "new/deeper"])
def test_a_mistyped_command_leaves_everything_as_it_was(tmp_path, output):
    (tmp_path / "empty").mkdir(mode=0o755)
    before = tree(tmp_path)
    assert (tfscope("run", "-o", output, "--", "./absent", cwd=tmp_path).returncode, tree(tmp_path)) == (2, before)


def rank(number, job="1"):
    return {"SLURM_PROCID": str(number), "SLURM_JOB_ID": job, "SLURM_STEP_ID": "0", "SLURM_NTASKS": "2"}


@pytest.mark.parametrize(
    ("first", "second", "joins"),
    [
        ({}, {}, False),
        (rank(0), rank(1), True),
        (rank(0), rank(0), False),
        (rank(0), rank(1, "2"), False),
        ({}, rank(1), False),
    ],
)
def test_only_the_ranks_of_one_launch_share_a_directory(tmp_path, monkeypatch, first, second, joins):
    outcomes = []
    for environment in (first, second):
        monkeypatch.setattr(os, "environ", environment)
        try:
            outcomes.append(claim(tmp_path / "r", ["job"]) == tmp_path / "r")
        except InputError as error:
            outcomes.append("another run" not in str(error))
    assert outcomes == [True, joins]


def test_the_daemon_expires_its_own_recordings_and_nothing_beside_or_inside_them(tmp_path, monkeypatch):
    monkeypatch.setenv("TFSCOPE_HOME", str(tmp_path))
    jobs = recordings_directory()
    for name in ("a-1-0123abcd5", "b-2-0123abcd5", "a-copy"):
        manifest.create(jobs / name, [])
        writer = store.Writer(jobs / name, "host-1")
        writer.note(Notice("x"))
        writer.close()
    mine = [put(jobs / name) for name in ("b-2-0123abcd5/processes/host-1/why.txt", "c-3-0123abcd5/manifest.json")]
    for path in jobs.rglob("*"):
        os.utime(path, (0, 0))
    copied = tree(jobs / "a-copy")
    Daemon(Config())._keep_within_limits()
    assert {path for path in jobs.rglob("*") if path.is_file()} - set(copied) == set(mine)
    assert (tree(jobs / "a-copy"), (jobs / "a-1-0123abcd5").exists()) == (copied, False)


@pytest.mark.parametrize("named", ["x", "../../keep/model.xplane.pb", "plugins/profile/../../../keep/a"])
def test_thinning_follows_no_note_out_of_the_recording(tmp_path, named):
    manifest.create(tmp_path / "r", [])
    kept = [put(tmp_path / name) for name in ("keep/model.xplane.pb", "keep/a", "r/plugins/profile/mine/a.xplane.pb")]
    writer = store.Writer(tmp_path / "r", "host-1")
    writer.note(Window(1, 1, 1, 1, named))
    writer.close()
    drop_windows(writer.directory, 5)
    assert all(path.exists() for path in kept)


def test_a_benchmark_keeps_what_its_jobs_wrote(tmp_path):
    plan = from_options(["a=true", "b=false"], [], [])
    journal = Journal(tmp_path / "b", plan)
    put(journal.clear(0, 1) / "model.keras")
    own = put(journal.clear(0, 1) / "result.json", '{"f1": 1}')
    journal.add(Result(0, 1, 0, 2.0))
    assert ([path.read_text() for path in tmp_path.rglob("model.keras")], own.read_text()) == (["mine"], '{"f1": 1}')
    assert Journal(tmp_path / "b", plan).results == [Result(0, 1, 0, 2.0)]


def test_an_export_replaces_a_users_file_only_when_forced(tmp_path):
    notes, command = put(tmp_path / "notes.md", "### Notes\n"), ["export", FROZEN, "--format", "markdown", "-o"]
    refused = tfscope(*command, notes)
    assert (refused.returncode, "--force" in refused.stderr, notes.read_text()) == (2, True, "### Notes\n")
    assert (tfscope(*command, notes, "--force").returncode, is_export(notes)) == (0, True)


def test_parameter_servers_and_an_evaluator_share_their_jobs_directory_once_each(tmp_path, monkeypatch):
    def claim(role, index, **more):
        cluster = {"chief": ["a:1"], "ps": ["b:1", "c:1"], **more}
        monkeypatch.setenv("TF_CONFIG", json.dumps({"cluster": cluster, "task": {"type": role, "index": index}}))
        return naming.claim(tmp_path / "out", ["python"])

    assert {claim("ps", 0), claim("chief", 0), claim("ps", 1), claim("evaluator", 0, evaluator=["d:1"])} == {
        tmp_path / "out"
    }
    with pytest.raises(InputError, match="another run"):
        claim("ps", 1)

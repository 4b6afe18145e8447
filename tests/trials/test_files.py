"""A copy sees its own writes, and nobody else does."""

import fcntl
import os
import stat
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from tests.sandboxes import EVERY_SANDBOX, LAYERS, OVERLAYS, SUPERVISED, contents, run_copy
from tfscope.trials.copy import Copy, Failed, Place, Variant
from tfscope.trials.first_copy import run_first

pytestmark = pytest.mark.slow

WRITES = """
import os, pathlib, shutil, subprocess, sys
for place in map(pathlib.Path, (".", "many", sys.argv[1], "../elsewhere/inner", sys.argv[2])):
    assert (place / "best.bin").read_bytes()[:3] == b"old"
    (place / "best.bin").write_bytes(b"new")
    with open(place / "log.txt", "a") as log:
        log.write("more")
    (place / "log.txt").chmod(0o600)
    os.makedirs(place / "run" / "1")
    (place / "run" / "1" / "draft").write_text("x")
    os.replace(place / "run" / "1" / "draft", place / "done")
    shutil.rmtree(place / "earlier")
    os.remove(place / "stale")
    assert {"done", "run", "log.txt"} <= set(os.listdir(place)) and not (place / "earlier").exists()
    assert ((place / "log.txt").read_text(), (place / "best.bin").read_text()) == ("old more", "new")
subprocess.run("echo x >> log.txt && mkdir made", shell=True, check=True)
subprocess.run(["touch", sys.argv[1] + "/by_a_program"])
assert sum(len(names) for _, _, names in os.walk("many")) > 2000
"""
# None of this goes through Python's file functions.
NATIVE_CHANGES = """
import ctypes, os, subprocess, sys
libc = ctypes.CDLL(None)
for place in sys.argv[1:]:
    path = os.fsencode(place + "/log.txt")
    readable = libc.open(path, os.O_RDONLY)
    libc.fchmod(readable, 0o777), libc.futimens(readable, None), libc.fchown(readable, os.getuid(), os.getgid())
    libc.fsetxattr(readable, b"user.note", b"x", 1, 0)
    libc.chmod(os.fsencode(place), 0o777), libc.utimes(path, None), libc.truncate(path, ctypes.c_long(0))
    libc.open(os.fsencode(place + "/best.bin"), os.O_RDONLY | os.O_TRUNC)
    script = "cd $0; chmod -R 777 .; ln best.bin hard; echo x > hard; mv log.txt moved; rm -rf earlier; mkfifo pipe"
    subprocess.run(["sh", "-c", script, place])
"""
USES_NEW_DIRECTORY = """
import fcntl, mmap, multiprocessing, os, pathlib, shutil, sqlite3, subprocess, sys, tempfile
from multiprocessing import shared_memory
import pyarrow, pyarrow.feather, pyarrow.fs
for place in (os.path.expanduser("~/.cache/new"), os.environ["PLACE"] + "/a/b", sys.argv[1], "here/new"):
    os.makedirs(place)
    assert shutil.disk_usage(place).free and os.pathconf(place, "PC_NAME_MAX")
    file = os.path.join(place, "table")
    pyarrow.feather.write_feather(pyarrow.table({"x": [1, 2]}), file + ".draft")
    with open(file + ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
    os.mkdir(place + "/done")
    os.rename(file + ".draft", place + "/done/table")
    os.link(place + "/done/table", file)
    os.symlink("table", place + "/latest")
    shutil.copy2(place + "/latest", place + "/copy")
    assert pyarrow.ipc.open_file(pyarrow.memory_map(place + "/copy")).read_all()["x"].to_pylist() == [1, 2]
    assert pyarrow.feather.read_table(file).num_rows == 2 and pyarrow.fs.LocalFileSystem().get_file_info(file).size
    assert "table" in subprocess.getoutput(f"ls {place}/done && readlink {place}/latest").split()[-1]
    sqlite3.connect(place + "/runs.db").execute("create table runs (loss)").connection.commit()
    assert b"runs.db" in subprocess.check_output(["ls", place]) == subprocess.check_output(["ls"], cwd=place)
    subprocess.run([sys.executable, "-c", f"open({file!r})"], check=True)
    before = os.getcwd()
    os.chdir(place)
    assert pathlib.Path("latest").resolve().is_file()
    os.chdir(before)
block = shared_memory.SharedMemory("batches", create=True, size=10)
block.buf[0] = 7
same_block = shared_memory.SharedMemory("batches")
assert same_block.buf[0] == 7
with tempfile.TemporaryDirectory(), multiprocessing.Manager() as manager, multiprocessing.Pool(1) as pool:
    assert pool.map(abs, manager.list([-1])) == [1]
with open("/dev/stdout", "a") as out, open(os.devnull, "w"), open("/proc/self/comm", "w") as name:
    name.write("trainer"), out.write("reached the end")
"""


def fill(*places):
    for place in places:
        (place / "earlier").mkdir(parents=True)
        for name, content in {"best.bin": b"old" * 10**6, "log.txt": b"old ", "stale": b"", "earlier/x": b""}.items():
            (place / name).write_bytes(content)


@pytest.mark.parametrize("sandbox", EVERY_SANDBOX)
def test_whatever_a_copy_writes_or_removes_the_real_files_stay(run, tmp_path, shared_memory):
    fill(shared_memory, *map(tmp_path.joinpath, ("job", "job/many", "elsewhere", "elsewhere/inner")))
    (tmp_path / "job/many/images").mkdir()
    for number in range(2100):
        (tmp_path / f"job/many/images/{number}").touch()
    before = contents(tmp_path), contents(shared_memory)
    run("-c", WRITES, tmp_path / "elsewhere", shared_memory)
    assert (contents(tmp_path), contents(shared_memory)) == before


@pytest.mark.parametrize("sandbox", EVERY_SANDBOX)
def test_native_code_changes_no_real_file_nor_its_mode_owner_or_times(run, tmp_path, shared_memory):
    places = [tmp_path / "job/data", tmp_path / "elsewhere", shared_memory / "staged"]
    fill(*places)
    before = contents(tmp_path), contents(shared_memory)
    run("-c", NATIVE_CHANGES, *places)
    assert (contents(tmp_path), contents(shared_memory)) == before


@pytest.mark.parametrize("sandbox", SUPERVISED)
def test_a_copy_can_use_the_directories_that_it_makes_anywhere(run, tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PLACE", str(tmp_path))
    before = contents(tmp_path)
    assert "reached the end" in run("-c", USES_NEW_DIRECTORY, tmp_path / "output/run-1")
    assert contents(tmp_path) == before and not os.path.exists("/dev/shm/batches")


@pytest.mark.parametrize("sandbox", SUPERVISED)
def test_a_copy_can_set_last_weeks_results_aside_and_follow_a_link_to_them(run, tmp_path):
    fill(tmp_path / "job/results", tmp_path / "disk")
    (tmp_path / "job/data").symlink_to(tmp_path / "disk")
    before = contents(tmp_path)
    job = """import os, subprocess, sys, tempfile
os.rename("results", "results.old"), os.mkdir("results")
with tempfile.NamedTemporaryFile("w", delete=False) as draft:
    draft.write("new")
os.replace(draft.name, "results/best")
subprocess.run("echo linked > data/note && cat data/note", shell=True, check=True)
print(os.listdir("results"), open("results.old/log.txt").read(), open(sys.argv[1]  + "/note").read())"""
    assert run("-c", job, tmp_path / "disk").split() == ["linked", "['best']", "old", "linked"]
    assert contents(tmp_path) == before


@pytest.mark.parametrize("sandbox", SUPERVISED)
def test_a_copy_uses_no_shared_memory_but_its_own_and_leaves_none(run, shared_memory):
    real, made = Path(f"{shared_memory}-real"), Path(f"{shared_memory}-made")
    job = """import ctypes, os, sys
libc = ctypes.CDLL(None)
real, made = (os.fsencode("/" + os.path.basename(path)) for path in sys.argv[1:])
os.write(libc.shm_open(real, os.O_RDWR, 0), b"copy"), libc.shm_unlink(real)
os.write(libc.shm_open(made, os.O_RDWR | os.O_CREAT, 0o600), b"copy")
print(os.read(libc.shm_open(made, os.O_RDONLY, 0), 9))"""
    real.write_text("real")
    try:
        assert (run("-c", job, real, made), real.read_text(), made.exists()) == ("b'copy'\n", "real", False)
    finally:
        real.unlink(missing_ok=True)


@pytest.mark.parametrize("sandbox", [*OVERLAYS, *LAYERS])
def test_a_large_file_is_not_copied_for_an_update_and_the_failure_says_so(sandbox, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "job/features.bin").write_bytes(bytes(2000))
    arguments = replace(sandbox, largest_copy_bytes=1000), tmp_path / "job", tmp_path / "log", "-c"
    allowed = """import os
assert len(open("features.bin", "rb").read()) == 2000
os.utime("features.bin")
for name in ("own.bin", "features.bin"):
    open(name, "wb").write(bytes(3000)), open(name, "r+b").write(b"x")"""
    run_copy(*arguments, allowed)
    with pytest.raises(
        Failed, match=r"log\)\. The \w+ sandbox is the cause: .*features\.bin, which is over.*read-only"
    ):
        run_copy(*arguments, "open('features.bin', 'r+b')")


@pytest.mark.parametrize("sandbox", EVERY_SANDBOX)
def test_a_copy_runs_the_patched_source_however_it_is_reached(run, tmp_path, monkeypatch):
    for name in ("job/main.py", "job/near.py", "library/far.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("def f(): 'old'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"))
    main = b"import inspect, near, far, added; print(near.f.__doc__, inspect.getsource(far.f))"
    files = {tmp_path / name: b"def f(): 'new'" for name in ("job/near.py", "library/far.py", "job/added.py")}
    before = contents(tmp_path)
    said = run(tmp_path / "job/main.py", files={**files, tmp_path / "job/main.py": main})
    assert (said.strip(), contents(tmp_path)) == ("new def f(): 'new'", before)


@pytest.mark.parametrize("sandbox", OVERLAYS[:1])
def test_a_copys_log_is_private(sandbox, tmp_path):
    run_copy(sandbox, tmp_path, tmp_path / "log", "-c", "pass")
    assert stat.S_IMODE((tmp_path / "log").stat().st_mode) == 0o600


@pytest.mark.parametrize("sandbox", LAYERS)
@pytest.mark.parametrize(("reads", "diverts"), [("open(path).read()", False), ("os.system('cat ' + path)", True)])
def test_later_copies_have_their_reads_held_up_only_if_the_first_needed_it(sandbox, reads, diverts, tmp_path):
    (tmp_path / "job").mkdir()
    (tmp_path / "result").write_text("old")
    job = f"import os; path = {str(tmp_path / 'result')!r}; open(path, 'w').write('newer'); print({reads})"
    place = Place(sandbox, tmp_path / "job", time.monotonic() + 200)
    _, later = run_first(Variant([sys.executable, "-c", job]), place, tmp_path / "log", "timing", Copy.arrive)
    assert ("newer" in (tmp_path / "log").read_text(), later.sandbox.diverts_reads) == (True, diverts)


@pytest.mark.parametrize("sandbox", [*OVERLAYS, *LAYERS])
def test_a_copy_locks_its_own_files_and_no_real_one(run, tmp_path):
    (tmp_path / "data.h5").touch()
    job = """import fcntl, sys
real, own = open(sys.argv[1]), open("own.lock", "w")
fcntl.flock(real, fcntl.LOCK_EX | fcntl.LOCK_NB), fcntl.lockf(real, fcntl.LOCK_SH | fcntl.LOCK_NB)
fcntl.flock(own, fcntl.LOCK_EX)
try:
    fcntl.flock(open("own.lock", "a"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    print("held")"""
    with open(tmp_path / "data.h5", "w") as real:  # the copy's locks would fail if they met these
        fcntl.flock(real, fcntl.LOCK_EX), fcntl.lockf(real, fcntl.LOCK_EX)
        assert run("-c", job, tmp_path / "data.h5") == "held\n"

"""A job behaves the same alone, under `run`, under `attach` and with the daemon's probe."""

import json
import subprocess
import sys
import uuid

import pytest

from tests.processes import eventually, started
from tests.recorded import JOBS
from tfscope.collectors.inject import unsupported_machine
from tfscope.collectors.probe.hooks import HOOKS
from tfscope.collectors.process.permission import own_standing
from tfscope.recording.losses import Trouble
from tfscope.recording.notes import Site
from tfscope.storage import store

pytestmark = pytest.mark.slow
JOB, TFSCOPE = [sys.executable, JOBS / "introspective.py"], [sys.executable, "-m", "tfscope"]
# Interruptions in each of the four ways of running.
INTERRUPTIONS, LAST_STEPS = 1000, 25
standing = own_standing()
injecting = pytest.mark.skipif(
    bool(unsupported_machine() or (standing.yama and not standing.capable)), reason="attaching is not possible here"
)


def ask(job, *question):
    print(json.dumps(question), file=job.stdin, flush=True)
    return json.loads(job.stdout.readline())


def listed(members):
    """Those that the table of hooks names, as (owner, name)."""
    paths = [
        (module, *name.rpartition(".")[::2])
        for hook in HOOKS
        if not hook.backends or "tensorflow" in hook.backends
        for module in hook.modules
        for name in hook.functions
    ]
    wanted = {(f"{module}:{owner}" if owner else module, name) for module, owner, name in paths}
    return sorted(wanted & {tuple(member[:2]) for member in members})


def examine(job, hooked):
    seen = {"behaviours": ask(job, "behaviours"), "facts": ask(job, "facts", hooked)}
    seen["interruptions"] = ask(job, "interruptions", INTERRUPTIONS)
    ask(job, "train", LAST_STEPS)
    return seen


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One job goes without a probe, then with `attach`'s, then with the daemon's. Another is started by `run`."""
    out, found = tmp_path_factory.mktemp("transparent"), {}
    env = {"TFSCOPE_SCOPE": uuid.uuid4().hex, "TFSCOPE_HOME": str(out / "home")}
    quiet = {"env": env, "stderr": subprocess.DEVNULL}
    with started(*JOB, **quiet) as job, started(*TFSCOPE, "run", "-q", "-o", out / "run", "--", *JOB, **quiet) as run:
        job.stdout.readline(), run.stdout.readline()
        hooked = listed(ask(job, "member_names"))
        found["alone"], found["run"] = examine(job, hooked), {**examine(run, hooked), "recording": out / "run"}
        found["alone"]["changed"] = ask(job, "changed")
        run.communicate()
        watchers = {
            "attach": ["attach", job.pid, "-o", out / "attach"],
            "daemon": ["daemon", "start", "--foreground", "--inject"],
        }
        for mode, command in {} if injecting.args[0] else watchers.items():
            with started(*TFSCOPE, *command, **quiet) as watcher:
                eventually(lambda: len(listed(ask(job, "changed")["recoded"])) == len(hooked))
                found[mode] = {"during": ask(job, "changed"), **examine(job, hooked)}
                watcher.terminate()
                watcher.communicate()
            found[mode]["after"] = ask(job, "changed")
            found[mode]["recording"] = out / "attach" if mode == "attach" else next(out.glob("home/daemon/*/jobs/*"))
    return {**found, "hooked": hooked}


INJECTED = [pytest.param(mode, marks=injecting) for mode in ("attach", "daemon")]
MODES = ["run", *INJECTED]


@pytest.mark.parametrize("mode", MODES)
def test_results_lifetimes_variables_frames_and_signals_are_the_jobs_own(runs, mode):
    alone = runs["alone"]["behaviours"]
    assert (alone["mixins"][0], alone["signal_while_an_iterator_is_dropped"]) == (6.0, 143)
    assert runs[mode]["behaviours"] == alone


@pytest.mark.parametrize("mode", MODES)
def test_every_hooked_function_has_its_signature_attributes_heirs_and_pickle(runs, mode):
    assert len(runs["hooked"]) > 50
    assert runs[mode]["facts"] == runs["alone"]["facts"]


@pytest.mark.parametrize("mode", INJECTED)
def test_only_the_tables_functions_are_touched_and_a_detach_restores_them(runs, mode):
    during, before = runs[mode]["during"], runs["alone"]["changed"]
    assert during["replaced"] == before["replaced"]
    assert {member[1] for member in during["recoded"]} >= {name for _, name in runs["hooked"]}
    assert runs[mode]["after"] == before


@pytest.mark.parametrize("mode", MODES)
def test_what_a_signal_handler_raises_inside_the_probe_reaches_the_job_and_recording_goes_on(runs, mode):
    alone, probed = runs["alone"]["interruptions"], runs[mode]["interruptions"]
    assert (probed["lost"], probed["in_probe"] > 30) == (alone["lost"], True) == (0, True)
    [rank] = store.read(runs[mode]["recording"]).ranks
    assert not [each for each in rank.notes(Trouble) if each.code in ("fault", "not_hooked", "bad_records")]
    [last] = [site.id for site in rank.notes(Site) if site.function == "train" and site.kind == "train"]
    assert ((rank.calls.site == last).sum(), rank.steps.batch_size[-1]) == (LAST_STEPS, 7)

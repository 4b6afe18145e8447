"""Run the rules' examples, and keep what was recorded of them: python -m tests.rules.examples [--show] [RULE...]

A recorded example is replayed, so its test does not depend on how busy the machine is. An example that is new or has
changed is recorded by its test.
"""

import dataclasses
import hashlib
import shutil
import sys
import tempfile
from pathlib import Path

from tests.recorded import tfscope
from tfscope.analyzers.advice import findings_in
from tfscope.analyzers.facts import Job
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.analyzers.workload import Workload, codec
from tfscope.analyzers.workload.stretches import RankWorkloads
from tfscope.report.options import Options
from tfscope.storage.load import load

HERE = Path(__file__).parent
RECORDED = HERE / "recorded"
SIDES = ("before", "after")
# The recordings give this as the directory of every program.
DIRECTORY = "/srv/example"
# This many examples share one import of TensorFlow.
AT_ONCE = 8
# A larger step graph would be most of its recording, and is left out.
MAX_GRAPH_NODES = 1000


def program(rule, side):
    parts = [(HERE / "prelude.py").read_text(), rule.example.setup, getattr(rule.example, side)]
    return "\n\n".join(filter(None, parts)) + "\n"


def runs(rule):
    return rule.example.language == "python" and rule.example.runs_in_tests


def is_recordable(rule):
    return runs(rule) and rule.example.needs is None


def command_for(rules, directory, sides=SIDES):
    """Write each program in `directory / rule / side`, and return the command that runs them all."""
    places = []
    for rule in rules:
        for side in sides:
            places.append(directory / rule.id / side)
            places[-1].mkdir(parents=True)
            (places[-1] / "train.py").write_text(program(rule, side))
    return [sys.executable, shutil.copy(HERE / "run_each.py", directory), *map(str, places)]


def record(rules):
    """Return each rule's Workloads before and after, by its id."""
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch).resolve()
        done = tfscope("run", "-q", "-o", directory / "recording", "--", *command_for(rules, directory))
        ranks = {rank.process.pid: rank for rank in load([directory / "recording"]).ranks}
        found = {}
        for rule in rules:
            places = [directory / rule.id / side for side in SIDES]
            assert all((place / "outcome.npy").exists() for place in places), f"{rule.id}: {done.stderr[-3000:]}"
            found[rule.id] = tuple(_workload(ranks[int((place / "pid").read_text())], place) for place in places)
        return found


def _workload(rank, place):
    work = RankWorkloads(rank, Options()).whole
    process = dataclasses.replace(work.process, pid=0, host="", command=(), environment={})
    names = {
        str(place): DIRECTORY,
        str(place.parents[1]): "/srv",
        sys.prefix: "/srv/venv",
        sys.base_prefix: "/srv/python",
    }
    if work.step_graph and len(work.step_graph.nodes) > MAX_GRAPH_NODES:
        work = dataclasses.replace(work, step_graph=None)
    return _renamed(dataclasses.replace(work, process=process), names)


def _renamed(value, names):
    if isinstance(value, str):
        for old, new in names.items():
            value = value.replace(old, new)
        return value
    if dataclasses.is_dataclass(value):
        fields = [each.name for each in dataclasses.fields(value) if each.init]
        return dataclasses.replace(value, **{name: _renamed(getattr(value, name), names) for name in fields})
    if isinstance(value, dict):
        return {_renamed(key, names): _renamed(each, names) for key, each in value.items()}
    if isinstance(value, list | tuple | frozenset):
        items = [_renamed(each, names) for each in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


def recording_of(rule):
    """Return the file's path. It is for one text of the example, and one version of the Workload."""
    text = "".join(program(rule, side) for side in SIDES) + str(codec.VERSION)
    return RECORDED / f"{rule.id}.{hashlib.sha256(text.encode()).hexdigest()[:8]}"


def workloads_of(rule):
    if recording_of(rule).exists():
        return codec.decoded(recording_of(rule).read_bytes(), tuple[Workload, Workload])
    return record([rule])[rule.id]


def main(ids):
    """Record these rules' examples again, or else every example that has no recording."""
    missing = [rule for rule in RULES.values() if is_recordable(rule) and not recording_of(rule).exists()]
    RECORDED.mkdir(exist_ok=True)
    rules = [RULES[id] for id in ids] or missing
    for start in range(0, len(rules), AT_ONCE):
        for id, workloads in record(rules[start : start + AT_ONCE]).items():
            for stale in RECORDED.glob(f"{id}.*"):
                stale.unlink()
            recording_of(RULES[id]).write_bytes(codec.encoded(workloads))
            print(f"recorded {id}")


def show(rule):
    for side, work in zip(SIDES, workloads_of(rule), strict=True):
        shares = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in work.ledger.items() if seconds >= 0.01)
        print(f"{rule.id}, {side}: {work.step_count} steps; {shares}")
        for finding in findings_in(Job.recorded(work)):
            print(f"  {finding.id} ({finding.remedy.id if finding.remedy else 'no rule'}): {finding.evidence}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--show"]:
        for each in sys.argv[2:]:
            show(RULES[each])
    else:
        main(sys.argv[1:])

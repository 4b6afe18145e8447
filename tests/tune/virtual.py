"""Run the real search on a virtual clock, with copies of a job whose timings are written down."""

import sys
import time
from dataclasses import dataclass, field
from types import SimpleNamespace

from tfscope.analyzers.compare.results import Sameness
from tfscope.analyzers.compare.turns import Kind, Log
from tfscope.analyzers.facts.survey import Survey
from tfscope.analyzers.rules import Change
from tfscope.analyzers.rules.catalogue import RULES
from tfscope.analyzers.rules.edits import SetArgument
from tfscope.recording.notes import CallPlace
from tfscope.report.tuning import Rehearsal
from tfscope.trials import choice, lockstep
from tfscope.trials.copy import Failed, OutOfTime
from tfscope.tune import session
from tfscope.tune.candidates import Candidates
from tfscope.tune.laboratory import Check, Laboratory
from tfscope.tune.proposals import Proposal
from tfscope.tune.referee import Referee
from tfscope.tune.rehearsal import Rehearsals, Rehearsed

CHECKED_STEPS = 12
PLANNED = (10, 100_000)


@dataclass(frozen=True)
class Knob:
    """A change to the job, which sets the argument `name` on a line of its own."""

    name: str
    speedup: float
    predicted: float = 0.05
    rule: str = "jit-on"
    does: str | None = None
    """`crash`, or `change` the results."""
    needs: str | None = None
    """It is proposed only once this other one has been made."""
    rival: str | None = None
    """It is no longer proposed once this other one has been made."""
    side_effect: str | None = None
    installed: bool = False
    compile_s: float = 0.0
    """What it adds to the first step."""


@dataclass
class VirtualJob:
    directory: object
    monkeypatch: object
    knobs: list
    startup_s: float = 20.0
    compile_s: float = 30.0
    step_s: float = 0.1
    together: bool = False
    now: float = 0.0
    starts: list = field(default_factory=list)
    """What each copy was started for."""

    def __post_init__(self):
        self.script = self.directory / "job/train.py"
        self.package = self.directory / "lib/site-packages/trainer/fit.py"
        for path in (self.script, self.package):
            path.parent.mkdir(parents=True)
            path.write_text("configure()\n" * len(self.knobs))
        patch = self.monkeypatch.setattr
        self.monkeypatch.chdir(self.script.parent)
        patch(time, "monotonic", lambda: self.now)
        patch(choice, "choose", lambda *_: SimpleNamespace(kind="virtual"))
        patch(lockstep, "Copy", lambda variant, place, _: VirtualCopy(self, variant, place))
        patch(lockstep, "arrive_together", self._arrive_together)
        patch(Laboratory, "scout", lambda laboratory, *_: self._scout(laboratory))
        patch(Laboratory, "profile", lambda laboratory, *_: (self._run("profile", laboratory.place).survey, None))
        patch(Referee, "check", lambda referee, variant, _: self._check(variant, referee._lab.place))
        patch(Rehearsals, "run", lambda _, variant, precision, seconds: self._rehearse(seconds))
        patch(Candidates, "proposals", lambda _, best: self._proposals(best.variant))

    def tune(self, budget_s=600, **options):
        self.starts = []
        self.progress = []
        request = session.Request([sys.executable, "train.py"], budget_s=budget_s, **options)
        return session.Session(request, self.now, self.progress.append).run()[0]

    def made_in(self, variant):
        text = b"".join(variant.files.values()).decode()
        return [each for each in self.knobs if f"{each.name}=True" in text]

    def spend(self, seconds, place):
        self.now = min(self.now + seconds, max(place.deadline, self.now) + 1e-6)
        if self.now > place.deadline:
            raise OutOfTime

    def _arrive_together(self, copies, _):
        self.spend(self.startup_s * (1 + 0.4 * (len(copies) - 1)), copies[0].place)
        for copy in copies:
            copy.ready()

    def _run(self, purpose, place):
        copy = VirtualCopy(self, SimpleNamespace(files={}), place, purpose)
        copy.arrive()
        copy.turn(position=CHECKED_STEPS)
        return Check(None, Survey(files=(str(self.script),)), copy.log, PLANNED)

    def _scout(self, laboratory):
        check = self._run("first look", laboratory.place)
        laboratory.needs = lockstep.Needs(self.together, 1000, self.startup_s, 0.4, check.log.warm_up_s)
        return check

    def _check(self, variant, place):
        check = self._run("check", place)
        if any(each.does == "change" for each in self.made_in(variant)):
            return check, Sameness("changed", 1, "in step 1 the weights get another update")
        return check, Sameness("rounding", CHECKED_STEPS)

    def _rehearse(self, seconds):
        self.starts.append("rehearsal")
        self.now += seconds
        return Rehearsed(Rehearsal(False, 2, 10, 1), None)

    def _proposals(self, variant):
        made = [each.name for each in self.made_in(variant)]
        found = []
        for line, knob in enumerate(self.knobs, 1):
            if knob.name not in made and knob.needs in (None, *made) and knob.rival not in made:
                place = CallPlace(str(self.package if knob.installed else self.script), line)
                edits = (SetArgument(place, "configure", knob.name, "True"),)
                change = Change(name=knob.name, place=place, edits=edits, side_effect=knob.side_effect)
                found.append(Proposal(RULES[knob.rule], change, knob.predicted))
        return sorted(found, key=lambda each: -each.gain)


class VirtualCopy:
    def __init__(self, job, variant, place, purpose="timing"):
        job.starts.append(purpose)
        self._job = job
        self.variant = variant
        self.place = place
        self.log = Log()
        self.facts = {}
        self.ended = self.is_waiting = False
        self.longest_wait_s = 0.0
        self._clock_s = 0.0
        self._step_s = job.step_s
        for knob in job.made_in(variant):
            self._step_s /= knob.speedup
        self._compile_s = job.compile_s + sum(knob.compile_s for knob in job.made_in(variant))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.is_waiting = False

    def arrive(self, _=None):
        self._job.spend(self._job.startup_s, self.place)
        self.ready()

    def ready(self):
        self.log.startup_s = self._job.startup_s
        self.log.add([(0, 0, Kind.READY, 0, False, 0)])
        self.is_waiting = True

    def turn(self, least_s=0.0, position=0, steps=0, enough_s=0.0, patience_s=None):
        self.is_waiting = False
        if any(each.does == "crash" for each in self._job.made_in(self.variant)):
            raise Failed(self, "failed: InvalidArgumentError")
        ticks = []
        began_s = self._clock_s
        while True:
            reached = self.log.reached + len(ticks) + 1
            seconds = self._step_s + (self._compile_s if reached == 1 else 0)
            self._job.spend(seconds, self.place)
            self._clock_s += seconds
            ticks.append((reached, round(self._clock_s * 1e9), Kind.TRAIN, 1, reached == 1, 0))
            spent_s = self._clock_s - began_s
            if spent_s >= least_s and reached >= position and (len(ticks) >= steps or spent_s >= enough_s):
                break
        self.log.add(ticks)
        self.is_waiting = True

"""Incidents, from made-up jobs on a made-up clock."""

import random
from dataclasses import dataclass, field

import pytest

from tfscope.analyzers.incidents.detector import IncidentDetector
from tfscope.analyzers.incidents.odd_rank import odd_one_out
from tfscope.recording.live_notes import Position
from tfscope.recording.model_notes import Fit
from tfscope.recording.notes import Process, Runtime, Site, SourceLine, SourceLoop, Thread
from tfscope.recording.tables import Calls, Counters, FrameInterner, Samples, StepKind, Steps

S, BEGAN, GB = 10**9, 1_800_000_000, 1e9
JOB, TF = "/job/train.py", "/env/lib/python3.11/site-packages/tensorflow/python/"
LOOPS = (SourceLoop(21, 24), SourceLoop(20, 28))
MODEL = [(JOB, 23, "main"), (TF + "eager/function.py", 1, "_call_flat")]
READ = [(JOB, 22, "main"), (JOB, 5, "read_batch")]
POOL = [*READ, ("/usr/lib/python3.11/multiprocessing/pool.py", 768, "get")]
SAVE = [(JOB, 27, "main"), (JOB, 9, "save_checkpoint")]
VALIDATE = [(JOB, 26, "main"), (JOB, 12, "validate")]
WAIT = [("/usr/lib/python3.11/subprocess.py", 550, "run"), ("/usr/lib/python3.11/subprocess.py", 1264, "wait")]
SCORE_BETWEEN_EPOCHS = [(JOB, 26, "main"), (JOB, 15, "score"), *WAIT]
SCORE_BETWEEN_STEPS = [(JOB, 22, "main"), (JOB, 15, "score"), *WAIT]
AFTER = [(JOB, 30, "main")]
MODES = ["probe", "counters", "stacks"]


@dataclass
class Job:
    """Feeds a detector what each kind of recorder would, as late as it would."""

    mode: str
    length: int = 200
    leak: float = 0.0
    model: int = 1
    calls_in_step: int = 1
    detector: IncidentDetector = field(default_factory=IncidentDetector)

    def __post_init__(self):
        self.now = self.cpu = self.read_at = self.handed_at = self.looked_at = 0.0
        self.epoch, self.step, self.kind, self.suspended = 1, 0, StepKind.TRAIN, False
        self.interner, self.samples, self.rows, self.incidents = FrameInterner(), [], [], []
        self.random, self.sample_at = random.Random(1), 0.0
        lines = [
            SourceLine(JOB, line, "", "main", loops=LOOPS if line < 25 else LOOPS[1:]) for line in (22, 23, 26, 27)
        ]
        for note in (
            Process(pid=7, memory_bytes=int(16 * GB), memory_limit="cgroup"),
            Thread(7, 1, "MainThread"),
            *lines,
        ):
            self.detector.add(note)
        if self.mode == "probe":
            self.detector.add(Runtime(thread=1))

    @property
    def ns(self):
        return int((BEGAN + self.now) * S)

    def spend(self, seconds, stack, busy=True):
        while seconds > 0:
            part, seconds = min(seconds, 0.5), seconds - 0.5
            while self.sample_at < self.now + part:
                self.samples.append((int((BEGAN + self.sample_at) * S), self.interner.intern(stack)))
                self.sample_at += self.random.expovariate(5)
            self.now, self.cpu = self.now + part, self.cpu + part * busy
            if self.now - self.looked_at >= 2.5:
                self._record()

    def _record(self):
        detector, self.looked_at = self.detector, self.now
        if self.rows and self.mode == "probe":
            detector.add(steps := Steps.from_rows(self.rows))
            starts, ends = (each.repeat(self.calls_in_step) for each in (steps.start_ns, steps.end_ns))
            detector.add(Calls.of(start_ns=starts, end_ns=ends))
        self.rows = []
        if self.mode in ("counters", "epochs") and (detector.needs_loop_counters or self.now - self.read_at >= 24):
            self.read_at, step = self.now, self.step if self.mode == "counters" else None
            detector.add(Position(self.ns, int(self.kind), self.epoch, step, model=self.model))
        if self.now - self.handed_at >= (9 if detector.needs_fresh_samples else 30) and len(self.samples) > 1:
            self.handed_at, pairs = self.now, zip(self.samples, self.samples[1:], strict=False)
            detector.add(self.interner.take())
            detector.add(Samples.from_rows((a, b, 7, 1, frame) for (a, frame), (b, _) in pairs))
            self.samples = self.samples[-1:]
        used = GB + self.leak * self.now
        readings = {"cpu.process_s": self.cpu, "memory.used_bytes": used, "memory.rss_bytes": used}
        readings |= {"process.suspended": 1} if self.suspended else {}
        detector.add(Counters.of(time_ns=self.ns, name=list(readings), value=list(readings.values())))
        self.incidents += detector.update(self.ns)

    def train(self, seconds, read_s=0.02, model_s=0.08, between=lambda: None):
        until = self.now + seconds
        while self.now < until:
            began, noise = self.ns, self.random.uniform(0.8, 1.25)
            self.spend(read_s * noise, READ, busy=False)
            self.spend(model_s * noise, MODEL)
            self.rows.append((began, self.ns, StepKind.TRAIN, self.epoch, self.step))
            self.step += 1
            if self.step == self.length:
                between()
                self.epoch, self.step = self.epoch + 1, 0
        return self

    def seen(self, since=0.0):
        return [(each.kind, each.line, each.time_ns / S - BEGAN - since) for each in self.incidents]


@pytest.mark.parametrize("healthy_s", [90, 97, 104, 111])
@pytest.mark.parametrize(("mode", "length"), [*((mode, 200) for mode in MODES), ("counters", 10), ("counters", 10**5)])
def test_a_slowdown_is_raised_once_within_a_minute_with_its_line_and_so_is_the_recovery(mode, length, healthy_s):
    job = Job(mode, length).train(healthy_s).train(200, read_s=0.2 if mode == "stacks" else 0.14)
    [(kind, line, after_s)] = job.seen(healthy_s)
    assert (kind, line, job.detector.status.state) == ("slowed", 5, "slowed")
    assert after_s < (80 if mode == "stacks" else 60)
    assert [kind for kind, *_ in job.train(120).seen()] == ["slowed", "recovered"]
    assert job.detector.status.state == "progressing"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("stack", "busy", "words"), [(POOL, False, "waits for a pool's worker"), (READ, True, "using a CPU")]
)
def test_a_stall_is_raised_once_within_a_minute(mode, stack, busy, words):
    job = Job(mode).train(70)
    job.spend(900, stack, busy)
    [(kind, line, after_s)] = job.seen(70)
    assert (kind, line, job.detector.status.state, job.detector.status.steps_per_s) == ("stuck", 5, "stuck", 0)
    assert after_s < (75 if busy and mode != "probe" else 60)
    assert words in job.incidents[0].summary
    assert [kind for kind, *_ in job.train(90).seen()] == ["stuck", "recovered"]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("stack", "busy"), [(SAVE, False), (VALIDATE, False), (VALIDATE, True), ([(JOB, 26, "main")], True)]
)
def test_long_work_between_epochs_is_no_incident(mode, stack, busy):
    job = Job(mode, 300)
    job.train(100).train(600, between=lambda: job.spend(90, stack, busy))
    assert job.seen() == []


@pytest.mark.parametrize("mode", [*MODES, "epochs"])
@pytest.mark.parametrize("stack", [SCORE_BETWEEN_EPOCHS, SCORE_BETWEEN_STEPS], ids=["epochs", "steps"])
@pytest.mark.parametrize("scoring_s", [50, 54, 58, 130])
def test_a_job_that_resumes_from_scoring_in_a_child_process_is_not_stuck(mode, stack, scoring_s):
    job = Job(mode, 300)
    job.train(800, read_s=0.09, model_s=0.01, between=lambda: job.spend(scoring_s, stack))
    assert job.seen() == []


def test_long_epochs_are_no_stall_where_only_the_epochs_are_counted():
    assert Job("epochs", 1500).train(900).seen() == []


@pytest.mark.parametrize(("stack", "busy"), [(POOL, False), (READ, True)])
def test_a_stall_is_raised_where_only_the_epochs_are_counted(stack, busy):
    job = Job("epochs").train(70)
    job.spend(90, stack, busy)
    assert [(kind, line) for kind, line, _ in job.seen()] == [("stuck", 5)]


@pytest.mark.parametrize("mode", [*MODES, "epochs"])
def test_a_spin_that_follows_scoring_is_timed_from_its_own_start(mode):
    job = Job(mode).train(70)
    job.spend(50, SCORE_BETWEEN_EPOCHS)
    job.spend(200, READ)
    [(kind, line, after_s)] = job.seen(120)
    assert (kind, line, after_s >= 45) == ("stuck", 5, True)


def test_a_child_process_that_never_ends_is_named_after_ten_minutes():
    job = Job("probe").train(70)
    job.spend(700, SCORE_BETWEEN_STEPS)
    [(kind, line, after_s)] = job.seen(70)
    assert (kind, line, after_s >= 600) == ("stuck", 15, True)


@pytest.mark.parametrize("mode", MODES)
def test_a_long_first_step_a_suspension_and_a_rest_after_training_are_no_incidents(mode):
    job = Job(mode)
    job.spend(200, MODEL, busy=False)
    job.train(60).suspended = True
    job.spend(300, READ, busy=False)
    assert job.detector.status.state == "unknown"
    job.suspended = False
    job.train(60).spend(2000, AFTER, busy=False)
    assert job.seen() == []


@pytest.mark.parametrize("mode", ["probe", "counters"])
def test_another_model_has_a_usual_rate_of_its_own(mode):
    job = Job(mode).train(90)
    job.model = 2
    if mode == "probe":
        job.detector.add(Fit(job.ns, 2))
    assert job.train(200, model_s=0.5).seen() == []


def test_a_job_that_is_seldom_seen_in_its_model_is_stuck_only_once_it_stops_using_a_cpu():
    job = Job("stacks").train(10).train(1200, read_s=0.3, model_s=0.003)
    assert job.seen() == []
    job.spend(100, POOL, busy=False)
    assert [kind for kind, *_ in job.seen()] == ["stuck"]


def test_the_time_that_validation_took_does_not_count_against_the_wait_that_follows_it():
    job = Job("probe").train(60)
    job.spend(50, VALIDATE, busy=False)
    job.spend(25, READ, busy=False)
    assert job.seen() == []


def test_a_reading_that_shows_an_advance_is_no_proof_of_a_stall():
    job = Job("counters").train(60)
    job.detector.add(Position(job.ns, 0, 5, 10, model=1))
    job.mode, job.epoch, job.step = "unread", 5, 10
    job.train(3)
    job.spend(30, READ, busy=False)
    job.detector.add(Position(job.ns, 0, 6, 10, model=1))
    job.spend(11, READ, busy=False)
    assert job.seen() == []


def test_a_later_recorder_does_not_raise_an_incident_again():
    first = Job("probe").train(90).train(60, read_s=0.3)
    second = Job("probe", detector=IncidentDetector(first.detector.status)).train(90, read_s=0.3)
    assert (len(first.seen()), second.seen(), second.detector.status.state) == (1, [], "slowed")
    assert [kind for kind, *_ in second.train(30).seen()] == ["recovered"]


@pytest.mark.parametrize(("leak", "kinds"), [(10e6, ["memory"]), (0, []), (0.5e6, [])])
def test_memory_is_an_incident_only_if_it_will_run_out_soon(leak, kinds):
    job = Job("probe", leak=leak).train(400)
    assert [kind for kind, *_ in job.seen()] == kinds
    assert job.detector.status.memory_full_in_s == (pytest.approx(15 * GB / leak - 400, rel=0.05) if leak else None)


@pytest.mark.parametrize(
    ("places", "waiting", "odd"),
    [("aaba", set(), 2), ("aaaa", set(), None), ("ab", set(), None), ("ab", {1}, 0), ("aabc", set(), None)],
)
def test_the_odd_rank_is_named_only_if_there_is_just_one(places, waiting, odd):
    assert odd_one_out(dict(enumerate(places)), frozenset(waiting))[0] == odd


@pytest.mark.parametrize(("calls", "words"), [(20, "extra time is inside TensorFlow"), (80, "now do more work")])
def test_a_slowdown_says_if_the_steps_call_the_model_more_often(calls, words):
    job = Job("probe", calls_in_step=20)
    job.detector.add(Site(0, "model", "call", JOB, 23, "main", eager=True))
    job.train(100).calls_in_step = calls
    [incident] = job.train(100, model_s=0.32).incidents
    assert words in incident.summary

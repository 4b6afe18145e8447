"""Time two variants of a job against each other."""

from __future__ import annotations

import contextlib
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tfscope.analyzers.compare.turns import Pair, Timing, timing
from tfscope.collectors.process import system
from tfscope.recording import InputError
from tfscope.trials.copy import RANKS_ADVICE, Copy, Failed, OutOfTime, Place, Variant, arrive_together, free_bytes
from tfscope.trials.kept import KeptCopies

# A turn is short, so that both copies meet the same noise. The first are shorter, so that a short job has enough.
FIRST_TURN_S, TURN_S = 0.05, 0.2
# Beside a much slower or faster copy, a turn is from the first to the second of these times as long.
SHORTEST_SCALE, LONGEST_SCALE = 0.5, 4
# It goes on for this many steps, unless they take this long. Python that makes batches may sleep, and a sleep runs out
# while its copy is stopped, so its turns have to be longer.
TURN_STEPS, LONG_TURN_S, PYTHON_TURN_S = 16, 0.4, 1.2
# A copy has hung if it takes this long, and this many times what the other has ever needed.
PATIENCE_S, PATIENCE_TIMES = 30.0, 10
# Beside a second copy, there must be room for caches and for both to grow.
ROOM = 2.5
OVERTIME = 4
# A match that has overrun ends once it has this many turns.
LEAST_LATE_TURNS = 10
# After this, a fresh pair tells more than further turns do.
LONGEST_PAIR_S = 30.0
# Another pair is begun only if there is time for this many times a start, and for these seconds of steps.
START_MARGIN, LEAST_PAIR_S = 1.5, 3.0
_LAUNCHERS = ("mpirun", "mpiexec", "horovodrun", "srun", "sbatch", "torchrun", "docker", "podman", "ssh")


@dataclass(frozen=True)
class Needs:
    """What a copy needs, going by one that has run."""

    together: bool = False
    """Whether two can run at once. TensorFlow takes all of a GPU's memory, so two never share one."""
    patience_s: float = PATIENCE_S
    startup_s: float = 0.0
    long_turn_s: float = PYTHON_TURN_S
    warm_up_s: float = 0.0

    @staticmethod
    def of(scout: Copy) -> Needs:
        log, together = scout.log, not scout.facts.get("accelerators") and ROOM * scout.peak_bytes < free_bytes()
        patience_s = PATIENCE_S + PATIENCE_TIMES * log.slowest_s + 3 * log.startup_s
        long_turn_s = PYTHON_TURN_S if scout.facts.get("python_input") else LONG_TURN_S
        return Needs(together, patience_s, log.startup_s, long_turn_s, log.warm_up_s)


class Match:
    def __init__(
        self,
        place: Place,
        variants: tuple[Variant, Variant],
        logs: tuple[Path, Path],
        needs: Needs,
        stalls: bool = False,
        kept: KeptCopies | None = None,
        own_failures: set[str] | None = None,
    ) -> None:
        """TensorFlow's `stalls` can count only in copies that never wait for a turn.

        With `kept`, the first pair uses the copy of A that is there, and the last pair's copies are left there.
        An error that ends both variants alike is added to `own_failures`.
        """
        self._own_failures = set() if own_failures is None else own_failures
        self._kept = kept
        self._wanted_by = place.deadline
        self.place, self.variants, self.logs, self.stalls = place, variants, logs, stalls
        self.together, self.patience_s, self._startup_s = (
            needs.together and not stalls,
            needs.patience_s,
            needs.startup_s + needs.warm_up_s,
        )
        self.pairs: list[Pair] = []
        self._pair_began: float | None = None
        self.versions: list[dict[str, str]] = [{}, {}]
        self._long_turn_s, self._reach, self._reach_s = needs.long_turn_s, 0, 0.0

    def may_run_until(self, deadline: float) -> None:
        """Let it overrun its place's deadline, but only until it has a timing of ten turns."""
        self.place = replace(self.place, deadline=deadline)

    def time(
        self,
        seconds: float,
        is_decided: Callable[[Timing], bool] = lambda _: False,
        *,
        skip_steps: int = 0,
        least_steps: int = 0,
        least_pairs: int = 1,
        most_pairs: int = 1000,
        needs_more: Callable[[Timing], bool] = lambda _: False,
    ) -> Timing | None:
        """Run pairs of fresh copies for `seconds` of steps in all, or until it `is_decided`, or to the deadline.

        Each pair goes as far as `least_steps`, unless B is plainly slower. `skip_steps` are left out of the timing.
        While it `needs_more`, it goes on for several times the `seconds`.
        """
        pairs, looked = self.pairs, time.monotonic()
        least_pairs = least_pairs if self.together or self._kept else max(least_pairs, 2)
        pair_s = min(seconds / least_pairs, LONGEST_PAIR_S)

        def is_over() -> bool:
            found = timing(pairs, skip_steps)
            if found is None or (len(pairs) < least_pairs and self._has_time_for_a_pair()):
                return False
            if self.together and not found.in_turns:
                # A gain may be only a quieter machine, and a copy that is really faster soon catches up to take turns.
                return is_decided(found) and found.is_clear and found.speedup.high < 1
            return is_decided(found) or _spent_s(pairs) >= seconds * (OVERTIME if needs_more(found) else 1)

        def is_enough() -> bool:
            nonlocal looked
            if time.monotonic() - looked < 0.5:
                return False
            own, looked = timing(pairs[-1:], skip_steps), time.monotonic()
            if own is not None and looked > self._wanted_by and own.turns >= LEAST_LATE_TURNS:
                return True
            if own is None or own.steps < least_steps:
                return own is not None and is_decided(own) and own.speedup.high < 1 and (own.in_turns or own.is_clear)
            self._note_start(pairs[-1])
            if self._kept:  # a search's trial is one start, and leaves fresh pairs to the confirmation
                return is_over()
            has_had_its_share = own.in_turns and own.turns > 3 and _spent_s(pairs[-1:]) >= pair_s
            has_had_its_share = has_had_its_share and self._has_time_for_a_pair()
            if has_had_its_share and len(pairs) >= least_pairs and needs_more(own):
                return is_over()  # going on costs less than a fresh pair
            return is_over() or has_had_its_share

        with contextlib.suppress(OutOfTime):
            while not is_over() and (not pairs or self._has_time_for_a_pair()):
                self._pair_began = time.monotonic()
                if self.together:
                    self._in_turns(pairs, is_enough)
                else:
                    self._one_after_another(pairs, pair_s / 2, least_steps)
                if timing(pairs, skip_steps) is None or len(pairs) >= max(most_pairs, least_pairs):
                    break
        return timing(pairs, skip_steps)

    def _note_start(self, pair: Pair) -> None:
        """A busy machine may need far longer to bring a pair to its timed steps than the first copy did."""
        if self._pair_began is not None and not pair.joined:
            self._startup_s = max(self._startup_s, (time.monotonic() - self._pair_began) / START_MARGIN)
        self._pair_began = None

    def _has_time_for_a_pair(self) -> bool:
        return self._wanted_by - time.monotonic() > START_MARGIN * self._startup_s + LEAST_PAIR_S

    def _copy(self, side: int) -> Copy:
        return Copy(self.variants[side], self.place, self.logs[side])

    @contextlib.contextmanager
    def _pair(self) -> Iterator[tuple[Copy, Copy]]:
        """Give both copies once they have started. A stays kept even if B fails."""
        if self._kept is None:
            with self._copy(0) as a, self._copy(1) as b:
                arrive_together([a, b], self.patience_s)
                yield a, b
            return
        earlier = None if self.pairs else self._kept.take(self.variants[0], self.place)
        self._kept.end()
        with self._kept.holding(earlier or self._copy(0)) as a, self._kept.holding(self._copy(1)) as b:
            arrive_together([copy for copy in (a, b) if not copy.log.position], self.patience_s)
            yield a, b

    def _in_turns(self, pairs: list[Pair], is_enough: Callable[[], bool]) -> None:
        with self._pair() as (a, b):
            pairs.append(pair := Pair(a.log, b.log, joined=a.log.reached if any(a.log.steps) else 0))
            self.versions = [copy.facts.get("versions", {}) for copy in (a, b)]
            try:
                self._take_turns(a, b, pair, is_enough)
            except Failed as failure:
                self._bear_if_shared(failure, b if failure.copy is a else a)
                pair.ended = True

    def _bear_if_shared(self, failure: Failed, other: Copy) -> None:
        """Raise the failure, unless the other copy has the same one after the same steps. Then the job ends so."""
        log = failure.copy.log
        try:
            while any(log.steps) and not other.ended and other.log.reached <= log.reached:
                other.turn(position=log.reached + 1, patience_s=self.patience_s + 10 * sum(log.seconds))
        except Failed as second:
            if (second.said, other.log.reached) == (failure.said, log.reached):
                self._own_failures.add(failure.said)
                return
        except OutOfTime:
            pass
        raise failure

    def _take_turns(self, a: Copy, b: Copy, pair: Pair, is_enough: Callable[[], bool]) -> None:
        while not b.ended and b.log.reached < pair.joined:
            b.turn(TURN_S, patience_s=max(self.patience_s, PATIENCE_TIMES * a.longest_wait_s))
            if is_enough():
                return
        while not (a.ended and b.ended):
            first, second = random.sample([a, b], 2)
            patience_s = max(self.patience_s, PATIENCE_TIMES * a.longest_wait_s)
            if not first.ended:
                # The faster one's turn is shorter and the slower one's longer. Waking costs each a few milliseconds,
                # so the faster one's is never very short.
                share = max(first.log.turn_s, 1e-3) / max(second.log.turn_s, 1e-3)
                least_s = min(FIRST_TURN_S * (1 + a.log.turn[-1] / 8), TURN_S) * _turn_scale(share)
                first.turn(least_s, second.log.reached + 1, TURN_STEPS, self._long_turn_s, patience_s)
            if not second.ended and (first.ended or second.log.reached < first.log.reached):
                second.turn(TURN_S * first.ended, first.log.reached, patience_s=patience_s)
            pair.ended = a.ended and b.ended
            if is_enough():
                break

    def _one_after_another(self, pairs: list[Pair], seconds: float, steps: int) -> None:
        """A then B, and next time B then A, so that drift falls on both alike."""
        copies = {}
        earlier = self._kept.find(self.variants[0]) if self._kept and not pairs else None
        if earlier and (earlier.ended or sum(earlier.log.steps) >= steps):
            copies[0] = earlier
            self._reach = 2**62 if earlier.ended else earlier.log.reached
            self._reach_s = sum(earlier.log.seconds)
        for side in (1, 0) if len(pairs) % 2 else (0, 1):
            if side in copies:
                continue
            try:
                with self._copy(side) as copies[side]:
                    self._run_alone(copies[side], side, seconds, steps)
            except Failed as failure:
                if not any(failure.copy.log.steps):
                    raise
                with self._copy(1 - side) as other:
                    other.arrive(self.patience_s)
                    self._bear_if_shared(failure, other)
                logs = {side: failure.copy.log, 1 - side: other.log}
                pairs.append(Pair(logs[0], logs[1], True, False, self.stalls))
                return
            if self._kept:
                self._kept.add(copies[side])
        pairs.append(Pair(copies[0].log, copies[1].log, copies[0].ended and copies[1].ended, False, self.stalls))

    def _run_alone(self, copy: Copy, side: int, seconds: float, steps: int) -> None:
        copy.arrive(self.patience_s)
        self.versions[side] = copy.facts.get("versions", {})
        patience_s = self.patience_s + 10 * seconds
        while not copy.ended and copy.log.reached < self._reach:
            copy.turn(position=self._reach, patience_s=patience_s + 10 * self._reach_s)
        while not (copy.ended or self._reach):
            copy.turn(seconds / 12, patience_s=patience_s)
            steady_s = sum(copy.log.seconds) - copy.log.slowest_s
            if steady_s >= seconds and sum(copy.log.steps) >= max(steps, TURN_STEPS):
                self._reach = copy.log.reached
        self._reach, self._reach_s = self._reach or 2**62, self._reach_s or sum(copy.log.seconds)


def _turn_scale(times_slower: float) -> float:
    if times_slower <= 1 / SHORTEST_SCALE**2:
        return max(times_slower**0.5, SHORTEST_SCALE)
    return min(times_slower * SHORTEST_SCALE, LONGEST_SCALE)


def _spent_s(pairs: list[Pair]) -> float:
    """Leave out compiling, what a kept copy ran earlier, and what the other needed to catch up with it."""
    logs = [(log, pair.joined) for pair in pairs for log in (pair.a, pair.b)]
    ran_s = sum(s for log, joined in logs for s, at in zip(log.seconds, log.position, strict=True) if at > joined)
    return ran_s - sum(log.warm_up_s for log, joined in logs if not joined)


def refuse_ranks(command: Sequence[str]) -> None:
    launcher = Path(command[0]).name
    if launcher in _LAUNCHERS:
        raise InputError(f"{launcher} starts several ranks, or a job outside the sandbox: {RANKS_ADVICE}")
    if system.rank_of(os.environ) is not None:
        raise InputError(f"this is one rank of a distributed job: {RANKS_ADVICE}")

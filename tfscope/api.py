"""The public API. The marks cost next to nothing, and do nothing, in a job that is not being recorded."""

from __future__ import annotations

import os
import sys
from _thread import get_ident
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, Self

from tfscope.libraries import only_libraries

if TYPE_CHECKING:
    from tfscope.live.inside import Recorder
    from tfscope.notebook import Display
    from tfscope.report import Report
    from tfscope.report.comparison import Comparison
    from tfscope.report.tuning import Tuning

    PathLike = str | os.PathLike[str]


class _Mark:
    """A mark that has been made. In a `with` statement it also ends where the block does."""

    def __init__(self, end: Callable[[], object]) -> None:
        self._end = end

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        self._end()


def _probe() -> Any:
    probe = getattr(sys.modules.get("_tfscope_probe"), "current", None)
    return probe if probe is not None and probe.on else None


def _tell(action: str, *args: object) -> Any:
    probe = _probe()
    if probe is not None and probe.calls.is_training_thread(get_ident(), True):
        return probe.guard(getattr(probe.manual, action), *args)
    return None


def step(batch_size: int | None = None) -> _Mark:
    """A step begins here. Once a job calls this, none of its steps is inferred."""
    _tell("begin_step", batch_size and int(batch_size))
    return _Mark(lambda: _tell("end_step"))


def epoch(number: int | None = None) -> _Mark:
    """An epoch begins here. Epochs count from 1; give `number` when resuming a run."""
    _tell("begin_epoch", number and int(number))
    return _Mark(lambda: _tell("end_epoch"))


def phase(name: Literal["train", "eval", "predict"]) -> _Mark:
    """The marked steps from here on are of this kind. Prediction counts as evaluation."""
    if name not in ("train", "eval", "predict"):
        raise ValueError(f"phase must be 'train', 'eval' or 'predict', not {name!r}")
    previous = _tell("set_phase", name)
    return _Mark(lambda: previous and _tell("set_phase", previous))


class Profile:
    """Records this process for the length of a `with` block. Afterwards, `path` and `report` hold the result."""

    def __init__(self, output: str | os.PathLike[str] | None, trace: bool, quiet: bool) -> None:
        self.path = None if output is None else os.fspath(output)
        self.report: Report | None = None
        self.change: Comparison | None = None
        """In a notebook: against the last run of the same cell."""
        self._trace, self._quiet = trace, quiet
        self._recorder: Recorder | None = None
        self._display: Display | None = None

    def __enter__(self) -> Self:
        if _probe() is not None:  # `tfscope run`, or an outer block, is recording already
            return self
        with only_libraries:
            from tfscope.live.inside import start_recorder
            from tfscope.notebook import Display, kernel_shell

            shell = kernel_shell()
            self._recorder, self.path = start_recorder(self.path, self._trace, notebook=shell is not None)
            if shell and not self._quiet:
                self._display = Display(shell, self._recorder.lines)
        return self

    def __exit__(self, *exception: object) -> None:
        with only_libraries:
            self._finish(cut_short_by=getattr(exception[0] if exception else None, "__name__", ""))

    def _finish(self, cut_short_by: str) -> None:
        if self._recorder is None or self.path is None:
            return
        from tfscope.live.inside import stop_recorder

        stop_recorder(self._recorder, cut_short_by)
        if self._display:
            self._display.clear()
        else:
            self._recorder.lines.close()
        try:
            self.report = analyze(self.path)
            self._show(self.report, self.path)
        except Exception as error:  # the block's own results, or its own exception, matter more
            text = f"no summary ({str(error) or type(error).__name__}); the recording is in {self.path}"
            if self._display:
                self._display.say(text)
            else:
                print(f"tfscope: {text}", file=sys.stderr)

    def _show(self, report: Report, path: str) -> None:
        if self._display:
            self.change = self._display.show(report, path)
        elif not self._quiet:
            from tfscope.render.summary import print_summary

            print_summary(report, path, sys.stderr)


def profile(output: str | os.PathLike[str] | None = None, *, trace: bool = True, quiet: bool = False) -> Profile:
    """`with tfscope.profile():` records the block as `tfscope run` would, and prints or, in a notebook, shows it."""
    return Profile(output, trace, quiet)


def analyze(
    paths: PathLike | Iterable[PathLike],
    *,
    own: Iterable[str] = (),
    ranks: int | None = None,
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    total_steps: int | None = None,
    pattern: str | None = None,
) -> Report:
    """What `tfscope analyze` reports on recordings, traces and logs. Raises `tfscope.recording.InputError`."""
    listed = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    with only_libraries:
        from pathlib import Path

        from tfscope.displayable import DisplayableReport
        from tfscope.report.options import Options
        from tfscope.storage.reduce import report_on

        options = Options(_names(own), ranks, batch_size, steps_per_epoch, total_steps, pattern)
        return DisplayableReport.of(report_on([Path(path) for path in listed], options, pool=False))


def compare(
    a: PathLike,
    b: PathLike | None = None,
    *,
    epochs: tuple[int, int] | None = None,
    own: Iterable[str] = (),
    batch_size: int | None = None,
    steps_per_epoch: int | None = None,
    pattern: str | None = None,
) -> Comparison:
    """What `tfscope compare` reports on two runs, two directories of runs, or two epochs of `a`."""
    with only_libraries:
        from pathlib import Path

        from tfscope.displayable import DisplayableComparison
        from tfscope.report.options import Options
        from tfscope.storage.runs import comparison_of

        options = Options(_names(own), batch_size=batch_size, steps_per_epoch=steps_per_epoch, pattern=pattern)
        return DisplayableComparison.of(comparison_of(Path(a), None if b is None else Path(b), epochs, options))


def tuning(path: PathLike) -> Tuning:
    """The result that `tfscope tune` left in a directory."""
    with only_libraries:
        from pathlib import Path

        from tfscope.displayable import DisplayableTuning
        from tfscope.recording import InputError
        from tfscope.storage import tunings

        if not tunings.is_tuning(Path(path)):
            raise InputError(f"{os.fspath(path)}: it holds no result of tune")
        return DisplayableTuning.of(tunings.read(Path(path)))


def _names(own: Iterable[str]) -> tuple[str, ...]:
    return (own,) if isinstance(own, str) else tuple(own)

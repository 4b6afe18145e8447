"""tfscope: where did this TensorFlow job's time go?

`analyze` and `compare` return the commands' reports, and `profile` records a block. `step`, `epoch` and `phase` mark
loops that defeat inference. Importing this package loads nothing heavy.
"""

from tfscope.libraries import only_libraries

with only_libraries:
    from typing import Any

    from tfscope.api import Profile, analyze, compare, epoch, phase, profile, step, tuning
    from tfscope.version import __version__

__all__ = ["Profile", "__version__", "analyze", "compare", "epoch", "phase", "profile", "step", "tuning"]


def load_ipython_extension(shell: Any) -> None:
    """For `%load_ext tfscope`."""
    with only_libraries:
        from tfscope.magic import Profiling

    shell.register_magics(Profiling)

"""An injector that is killed part of the way through."""

import os
import signal
import time
import warnings

from tfscope.collectors.inject import inject


def kill_injector_after(step, pid, source, signal_when_seized=None):
    """Inject from a forked child that gets SIGKILL as soon as it has done `step`."""

    def after_step(done):
        if done == "seized" and signal_when_seized:
            os.kill(pid, signal_when_seized)
            time.sleep(0.2)
        if done == step:
            os.kill(os.getpid(), signal.SIGKILL)

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about threads, which it does not use
        child = os.fork()
    if not child:
        try:
            inject(pid, source, timeout_s=30, after_step=after_step)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL, f"never got as far as {step}"

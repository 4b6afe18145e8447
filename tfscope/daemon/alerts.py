"""Tell the user's command and webhook of an event. Both are done on other threads, so neither holds anything up."""

from __future__ import annotations

import contextlib
import json
import logging
import os
import signal
import subprocess
import threading
import time

from tfscope.daemon.config import Config
from tfscope.daemon.events import Event
from tfscope.daemon.webhook import Webhook

log = logging.getLogger(__name__)
MOST_UNDER_WAY = 32


class Alerts:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._webhook = Webhook(config.webhook, config.hook_timeout_s) if config.webhook else None
        self._under_way: list[threading.Thread] = []

    def send(self, event: Event) -> None:
        if self._webhook:
            self._webhook.send(event)
        if not self._config.on_event:
            return
        self._under_way = [thread for thread in self._under_way if thread.is_alive()]
        if len(self._under_way) >= MOST_UNDER_WAY:
            log.warning("on_event was left out: too many earlier ones have not ended")
            return
        thread = threading.Thread(target=self._run_and_log, args=(event,), daemon=True)
        thread.start()
        self._under_way.append(thread)

    def wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for thread in self._under_way:
            thread.join(max(deadline - time.monotonic(), 0))
        if self._webhook:
            self._webhook.wait(max(deadline - time.monotonic(), 0))

    def _run_and_log(self, event: Event) -> None:
        try:
            self._run(event)
        except Exception as error:
            why = error if isinstance(error, OSError) else type(error).__name__
            log.warning("on_event failed for job %d's %s event: %s", event["pid"], event["kind"], why)

    def _run(self, event: Event) -> None:
        command = [os.path.expanduser(self._config.on_event[0]), *self._config.on_event[1:]]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True
        ) as hook:
            try:
                hook.communicate(json.dumps(event).encode() + b"\n", self._config.hook_timeout_s)
            except subprocess.TimeoutExpired:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(hook.pid, signal.SIGKILL)
                raise TimeoutError(f"it was ended after {self._config.hook_timeout_s:g} s") from None
        if hook.returncode:
            raise OSError(f"it exited with status {hook.returncode}")

"""Post events to the user's webhook, in order, and keep trying while the server is busy or cannot be reached."""

from __future__ import annotations

import html
import json
import logging
import threading
import time
from collections import deque

from tfscope.daemon.events import Event
from tfscope.live.naming import job_name

log = logging.getLogger(__name__)
# The wait between attempts doubles from the first of these to the second, unless the server says how long to wait.
FIRST_WAIT_S, LONGEST_WAIT_S = 1.0, 60.0
# An event is given up this long after it was raised. It is still in `tfscope daemon events`.
GIVE_UP_S = 3600.0
# Beyond this many waiting events, the oldest is dropped.
MAX_WAITING = 1000
_TIMED_OUT, _TOO_MANY_REQUESTS, _SERVER_ERRORS = 408, 429, range(500, 600)


class _TemporaryFailure(Exception):
    """The post may succeed later. `wait_s` is how long the server asked us to wait, if it did."""

    def __init__(self, reason: str, wait_s: float | None = None) -> None:
        super().__init__(reason)
        self.wait_s = wait_s


class _Refused(Exception):
    """Trying again would get the same answer."""


class Webhook:
    """One thread posts the events, and runs only while some are waiting. The address is a secret, and is not logged."""

    def __init__(self, address: str, timeout_s: float) -> None:
        self._address, self._timeout_s = address, timeout_s
        self._waiting: deque[tuple[Event, float]] = deque()
        self._changed = threading.Condition()
        self._is_posting = False
        self._not_before = 0.0

    def send(self, event: Event) -> None:
        """Queue the event, and return at once."""
        with self._changed:
            if len(self._waiting) >= MAX_WAITING:
                _log_loss(self._waiting.popleft()[0], "too many later events are waiting")
            self._waiting.append((event, time.monotonic() + GIVE_UP_S))
            if not self._is_posting:
                threading.Thread(target=self._post_waiting, name="webhook", daemon=True).start()
                self._is_posting = True

    def wait(self, seconds: float) -> None:
        """Wait up to this long for every event to be posted, and log it if some have not been."""
        with self._changed:
            if not self._changed.wait_for(lambda: not self._is_posting, seconds):
                log.warning("webhook: %d events have not been delivered", len(self._waiting) + 1)

    def _post_waiting(self) -> None:
        while True:
            with self._changed:
                if not self._waiting:
                    self._is_posting = False
                    self._changed.notify_all()
                    return
                event, deadline = self._waiting.popleft()
            try:
                self._deliver(event, deadline)
            except (_Refused, _TemporaryFailure) as failure:
                _log_loss(event, str(failure))
            except Exception as error:  # its message may quote the address
                _log_loss(event, type(error).__name__)

    def _deliver(self, event: Event, deadline: float) -> None:
        backoff_s = FIRST_WAIT_S
        while True:
            time.sleep(max(self._not_before - time.monotonic(), 0))
            try:
                self._post(event)
                return
            except _TemporaryFailure as failure:
                wait_s = min(max(failure.wait_s or backoff_s, FIRST_WAIT_S), GIVE_UP_S)
                self._not_before = time.monotonic() + wait_s
                if self._not_before > deadline:
                    raise
                log.info("webhook: %s; trying again in %g s", failure, wait_s)
                backoff_s = min(2 * backoff_s, LONGEST_WAIT_S)

    def _post(self, event: Event) -> None:
        import urllib.error
        import urllib.request  # with ssl, several megabytes
        from http.client import HTTPException

        # Slack reads <...> as a link or a mention, and a job's text must not become either.
        text = f"{job_name(event['command'])} (pid {event['pid']} on {event['host']}): {event['summary']}"
        body = json.dumps({"text": html.escape(text, quote=False), "mrkdwn": False, "event": event}).encode()
        request = urllib.request.Request(self._address, body, {"Content-Type": "application/json"})
        try:
            urllib.request.urlopen(request, timeout=self._timeout_s).close()
        except urllib.error.HTTPError as answer:
            answer.close()
            reason = f"the server answered {answer.code}"
            if answer.code in (_TIMED_OUT, _TOO_MANY_REQUESTS) or answer.code in _SERVER_ERRORS:
                raise _TemporaryFailure(reason, _seconds_in(answer.headers.get("Retry-After"))) from None
            raise _Refused(reason) from None
        except OSError as error:
            raise _TemporaryFailure(str(error)) from None
        except HTTPException as error:
            raise _TemporaryFailure(type(error).__name__) from None


def _seconds_in(retry_after: str | None) -> float | None:
    """Read a Retry-After header, which is a number of seconds or a date."""
    from email.utils import parsedate_to_datetime

    if retry_after is None:
        return None
    if retry_after.strip().isdecimal():
        return float(retry_after)
    try:
        return parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None


def _log_loss(event: Event, reason: str) -> None:
    log.warning("webhook failed for job %d's %s event: %s", event["pid"], event["kind"], reason)

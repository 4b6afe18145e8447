"""The daemon's main loop: finds jobs, gives each a tracker, and keeps the recordings within their limits."""

from __future__ import annotations

import contextlib
import logging
import os
import signal
import socket
import threading
import time
from collections import Counter
from itertools import groupby
from pathlib import Path

from tfscope.analyzers.incidents.odd_rank import odd_one_out
from tfscope.collectors.probe.memory import give_back
from tfscope.collectors.process.discovery import Finder, Job
from tfscope.daemon import events, retention
from tfscope.daemon.alerts import Alerts
from tfscope.daemon.config import Action, Config
from tfscope.daemon.lifetime import STOP_S, sole_daemon
from tfscope.daemon.tracker import Tracker, is_recording_name, recording_name, settings_for
from tfscope.interpreter import restore_users_path
from tfscope.live import daemon_socket
from tfscope.live.continuation import try_write_lock
from tfscope.live.naming import job_name
from tfscope.live.session import was_launched
from tfscope.recording.health_notes import Incident
from tfscope.report.text import printable
from tfscope.storage.home import recordings_directory, state_directory
from tfscope.storage.layout import is_own_recording

log = logging.getLogger(__name__)
# Limits are checked every this many scans.
UPKEEP_SCANS = 15
# When one rank is stuck, the job's other ranks get this long to stall too.
OTHER_RANKS_WAIT_S = 8.0
# On stopping, alerts that are still being sent get this long.
LAST_ALERTS_S = 2.0


class Daemon:
    def __init__(self, config: Config) -> None:
        self._config, self._directory = config, state_directory()
        self._recordings = recordings_directory()
        self._finder = Finder()
        self._trackers: dict[Job, Tracker] = {}
        self._settled: dict[Path, retention.Usage] = {}
        self._retries = retention.Retries()
        self._disk_bytes = 0
        self._alerts, self._raised = Alerts(config), Counter[str]()
        self._stopping = threading.Event()

    def run(self) -> None:
        """Until a signal or a `stop` request. Call it on the main thread."""
        os.umask(0o077)
        restore_users_path()  # for the user's `on_event` command
        with contextlib.ExitStack() as stack:
            stack.enter_context(sole_daemon())
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                # The handler may have interrupted the holder of the event's own lock.
                signal.signal(number, lambda *_: threading.Thread(target=self._stopping.set).start())
            if self._config.metrics_port:
                from tfscope.daemon import metrics

                stack.enter_context(
                    metrics.serving(self._config.metrics_port, self._live, lambda: self._disk_bytes, self._raised)
                )
            stack.callback(self._stop_trackers)
            stack.enter_context(daemon_socket.serving(self._directory, self._answer))
            os.chdir("/")  # or its file system could not be unmounted
            log.info("started, with recordings in %s", self._recordings)
            self._loop()

    def _loop(self) -> None:
        scans = 0
        while not self._stopping.is_set():
            try:
                self._scan()
                if scans % UPKEEP_SCANS == 0:
                    self._keep_within_limits()
                    give_back()
            except Exception:
                log.exception("carrying on after a fault")
            scans += 1
            self._stopping.wait(self._config.scan_s)

    def _live(self) -> list[Tracker]:
        return [tracker for tracker in self._trackers.values() if tracker.is_alive()]

    def _answer(self, request: daemon_socket.Message) -> daemon_socket.Message:
        command = request.get("command")
        if command == "lend":
            found = [t for t in self._live() if t.job.pid == request.get("pid") and t.job.running]
            recording = found[0].lend() if found else None
            return {"recording": recording and str(recording)}
        if command == "stop":
            self._stopping.set()
        elif command != "status":
            return {"error": "the commands are status, stop and lend"}
        jobs = [tracker.status() for tracker in self._live() if tracker.mode != "starting" and not tracker.health.ended]
        return {"running": True, "pid": os.getpid(), "recordings": str(self._recordings), "jobs": jobs}

    def _scan(self) -> None:
        # Other threads read the table, so it is replaced and never changed.
        trackers = {tracker.job: tracker for tracker in self._live()}
        for job in self._finder.jobs():
            if job not in trackers and (action := self._action(job)) != "ignore":
                log.info("watching %d (%s)", job.pid, action)
                settings = settings_for(self._config, inject=action == "inject")
                trackers[job] = Tracker(job, self._recordings / recording_name(job), settings, self._publish)
                trackers[job].start()
        self._trackers = trackers

    def _publish(self, tracker: Tracker, incident: Incident) -> None:
        """Store an incident as an event and send its alerts, unless an earlier daemon has done so."""
        event = events.event_of(incident, tracker.job.pid, tracker.source, tracker.job.command, socket.gethostname())
        if incident.kind == "stuck" and tracker.health.rank is not None:
            event["summary"] += self._describe_other_ranks(tracker)
        try:
            if any(
                (each["time"], each["pid"], each["kind"]) == (event["time"], event["pid"], event["kind"])
                for each in events.read()
            ):
                return
            events.append(event)
        except OSError as error:
            log.warning("the event could not be kept: %s", error)
        log.info("job %d: %s", tracker.job.pid, printable(event["summary"]))
        self._raised[incident.kind] += 1
        self._alerts.send(event)

    def _describe_other_ranks(self, tracker: Tracker) -> str:
        """Return a sentence on where each of the job's ranks on this machine has stalled, if several have."""
        name = job_name(tracker.job.command)
        ranks = [each for each in self._live() if each.health.rank is not None and job_name(each.job.command) == name]
        deadline = time.monotonic() + OTHER_RANKS_WAIT_S
        while time.monotonic() < deadline and not all(each.health.stalled_in for each in ranks):
            self._stopping.wait(0.2)
        places = {each.health.rank or 0: each.health.stalled_in for each in ranks if each.health.stalled_in}
        return f" {odd_one_out(places)[1]}" if len(places) > 1 else ""

    def _action(self, job: Job) -> Action:
        if action := self._config.rule_for(job.exact_command):
            return action
        if self._config.default == "passive" and was_launched(job):
            return "inject"
        return self._config.default

    def _keep_within_limits(self) -> None:
        trackers = {tracker.recording: tracker for tracker in self._live()}
        # Whatever else is here, a user's copy of a recording included, is not the daemon's to thin or delete.
        named = (path for path in self._recordings.glob("*") if is_recording_name(path.name) and not path.is_symlink())
        paths = [path for path in named if is_own_recording(path)]
        usages = [self._settled.get(path) or retention.measure(path) for path in paths]
        self._settled = {usage.path: usage for usage in usages if usage.path not in trackers}
        self._disk_bytes = sum(usage.total_bytes for usage in usages)
        cuts = retention.plan(usages, trackers.keys(), self._config, time.time_ns())
        cuts = self._retries.due(cuts, usages, time.time_ns())
        for path, group in groupby(sorted(cuts, key=lambda cut: cut.path), key=lambda cut: cut.path):
            self._settled.pop(path, None)
            if path in trackers:
                trackers[path].cut(list(group))
            elif lock := try_write_lock(path):
                with lock:
                    for cut in group:
                        cut.apply()

    def _stop_trackers(self) -> None:
        trackers, deadline = self._live(), time.monotonic() + STOP_S
        for tracker in trackers:
            tracker.stop()
        for tracker in trackers:
            tracker.join(max(deadline - time.monotonic(), 0))
        self._alerts.wait(LAST_ALERTS_S)
        log.info("stopped")

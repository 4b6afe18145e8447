"""Prometheus metrics, served on the loopback interface only."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tfscope.daemon.epochs import EpochLog
from tfscope.daemon.tracker import Tracker
from tfscope.live.naming import job_name
from tfscope.recording import InputError

_JOB_GAUGES: dict[str, tuple[str, Callable[[EpochLog], Any]]] = {
    "epoch": ("The epoch in progress, from 1", lambda log: log.epoch),
    "step": ("Steps finished in the current pass", lambda log: log.step),
    "steps_per_second": ("The training rate in the current epoch", lambda log: log.steps_per_s),
    "seconds_since_progress": (
        "Time since the job was last seen to get further",
        lambda log: log.advanced_ns and (time.time_ns() - log.advanced_ns) / 1e9,
    ),
}


class _Jobs(Collector):
    def __init__(self, trackers: Callable[[], list[Tracker]], disk_bytes: Callable[[], int]) -> None:
        self._trackers, self._disk_bytes = trackers, disk_bytes

    def collect(self) -> Iterator[GaugeMetricFamily]:
        trackers = self._trackers()
        yield GaugeMetricFamily("tfscope_jobs", "Jobs being watched", len(trackers))
        yield GaugeMetricFamily("tfscope_disk_bytes", "Size of the daemon's recordings", self._disk_bytes())
        for name, (meaning, read) in _JOB_GAUGES.items():
            gauge = GaugeMetricFamily(f"tfscope_job_{name}", meaning, labels=("pid", "name"))
            for tracker in trackers:
                if (value := read(tracker.epochs)) is not None:
                    gauge.add_metric((str(tracker.job.pid), job_name(tracker.job.command)), value)
            yield gauge


@contextlib.contextmanager
def serving(port: int, trackers: Callable[[], list[Tracker]], disk_bytes: Callable[[], int]) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_Jobs(trackers, disk_bytes))
    try:
        server, _ = start_http_server(port, "127.0.0.1", registry)
    except OSError as error:
        raise InputError(f"cannot serve metrics on 127.0.0.1:{port}: {error.strerror}") from error
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()

"""Hand trace windows to XProf's viewers.

XProf's own launcher listens on every interface, with a gRPC service besides, so only its web application is used.
"""

from __future__ import annotations

import contextlib
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path

from tfscope.recording import InputError

LOOPBACK = "127.0.0.1"


def serve(path: Path, port: int, on_ready: Callable[[str], None]) -> None:
    if not path.exists():
        raise InputError(f"{path}: no such file or directory")
    traces = sorted(path.rglob("*.xplane.pb") if path.is_dir() else [path] * path.name.endswith(".xplane.pb"))
    if not traces:
        raise InputError(f"{path}: it holds no .xplane.pb trace; record one without --no-trace or --passive")
    try:
        from cheroot import wsgi
        from xprof import server
    except ImportError as error:
        raise InputError("XProf is not installed here: pip install tensorboard-plugin-profile") from error
    # XProf writes caches beside each trace, so it gets links in a directory of its own.
    with tempfile.TemporaryDirectory(prefix="tfscope-xprof-") as directory:
        for trace in traces:
            parts = (
                [part for part in trace.parent.relative_to(path).parts if part not in ("plugins", "profile")]
                if path.is_dir()
                else []
            )
            run = Path(directory, "plugins", "profile", "_".join(parts) or "trace")
            run.mkdir(parents=True, exist_ok=True)
            (run / trace.name).symlink_to(trace.resolve())
        context = server.TBContext(directory, server.DataProvider(directory), server.TBContext.Flags(False))
        context.hide_capture_profile_button = True
        web = wsgi.Server((LOOPBACK, port), server.make_wsgi_app(server.ProfilePluginLoader().load(context)))
        try:
            web.prepare()
        except OSError as error:
            raise InputError(f"port {port}: it cannot be used; choose another with --port") from error
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            on_ready(f"http://{LOOPBACK}:{web.bind_addr[1]}/")
            web.serve()
        web.stop()

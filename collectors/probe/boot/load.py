"""Import the probe by path and start it. Executed with `__file__` and `launched` set, never imported."""

import _thread
import os
import sys
import time


def load(launched: bool) -> None:
    import importlib.util  # which may import `threading`

    name = "_tfscope_probe"
    package = os.path.dirname(os.path.dirname(__file__))
    # Two loaders can arrive together, and hooks must not go in while an earlier probe's are coming out.
    with vars(sys).setdefault("_tfscope_loading", _thread.allocate_lock()):
        earlier = sys.modules.get(name)
        if hasattr(earlier, "make_way") and not sys.modules[name].make_way():
            return
        for stale in [key for key in list(sys.modules) if key.partition(".")[0] == name]:  # may be another release's
            del sys.modules[stale]
        spec = importlib.util.spec_from_file_location(name, os.path.join(package, "__init__.py"))
        assert spec and spec.loader
        loaded = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(loaded)
        loaded.start(os.path.dirname(package), launched)


def threading_is_imported() -> bool:
    """`threading` takes whichever thread imports it first for the main one, so an injected thread must wait."""
    for _ in range(600):
        if hasattr(sys.modules.get("threading"), "main_thread"):
            return True
        time.sleep(0.05)
    return False


if "launched" in globals() and ("on_main_thread" in globals() or threading_is_imported()):
    try:
        load(globals()["launched"])
    except Exception as error:
        sys.stderr.write(f"tfscope: the probe did not load: {error!r}\n")

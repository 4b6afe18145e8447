"""Import the probe by path and start it. Executed with `__file__` and `launched` set, never imported."""

import os
import sys
import time


def load(launched: bool) -> None:
    import importlib.util  # which may import `threading`

    name = "_tfscope_probe"
    package = os.path.dirname(os.path.dirname(__file__))
    loaded = sys.modules.get(name)
    if loaded is None or not (loaded.current and loaded.current.on):
        # A probe left by an earlier attach may be another release's.
        for stale in [key for key in sys.modules if key.partition(".")[0] == name]:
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
    load(globals()["launched"])

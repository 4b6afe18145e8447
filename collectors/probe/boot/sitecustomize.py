"""Load the probe at interpreter start, then hand over to the `sitecustomize` that this one hides.

Every Python that the job starts runs this file, so it must parse on all of them and can define no annotated function.
"""

import os
import sys

if __name__ == "sitecustomize":
    _here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
    if sys.hexversion >= 0x03070000:
        try:
            _loader = os.path.join(_here, "load.py")
            with open(_loader) as _source:
                _code = compile(_source.read(), _loader, "exec")
            exec(_code, {"__file__": _loader, "launched": True, "on_main_thread": True})
        except Exception as _error:
            sys.stderr.write("tfscope: the probe did not load: " + repr(_error) + "\n")
    _this = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as _error:
        sys.modules["sitecustomize"] = _this
        if "sitecustomize" not in str(_error):
            raise

"""Load the probe at interpreter start, then hand over to the `sitecustomize` that this one hides.

Every Python that the job starts runs this file, so it must parse on all of them and can define no annotated function.
"""

import os
import sys

if __name__ == "sitecustomize":
    _here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
    sys.path_importer_cache.pop(_here, None)
    if sys.hexversion >= 0x03070000:
        try:
            _loader = os.path.join(_here, "load.py")
            with open(_loader, "rb") as _source:
                _code = compile(_source.read(), "<tfscope/probe/boot/load.py>", "exec")
            exec(_code, {"loader_path": _loader, "launched": True, "at_start_up": True})
        except Exception as _error:
            sys.stderr.write("tfscope: the probe did not load: " + repr(_error) + "\n")
    _this = sys.modules.pop("sitecustomize")  # Python 2 clears a module that nothing refers to
    __import__("sitecustomize")  # if there is no other, `site` ignores the ImportError, as it does without tfscope

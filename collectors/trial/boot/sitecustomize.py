"""Load the trial's code at interpreter start, then hand over to the `sitecustomize` that this one hides.

The job may have files named like standard modules, so the trial's imports are kept apart from them, as the probe's are.
"""

import os
import sys

# The job must get these as the trial left them: it seeds `random`, wraps `shutil`, and shares the job's threads.
_SHARED = ("_tfscope_trial", "_tfscope_probe", "random", "shutil", "threading")

if __name__ == "sitecustomize":
    _here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _here]
    if sys.hexversion >= 0x03070000 and "TFSCOPE_TRIAL" in os.environ:
        _collectors = os.path.dirname(os.path.dirname(_here))
        _isolation = type(sys)("_tfscope_trial.probe.isolation")
        with open(os.path.join(_collectors, "probe", "isolation.py"), "rb") as _source:
            exec(compile(_source.read(), _source.name, "exec"), vars(_isolation))
        _before = set(sys.modules).union(_SHARED)
        _package = sys.modules["_tfscope_trial"] = type(sys)("_tfscope_trial")
        _package.__path__ = [_collectors]
        with _isolation.Isolation(_isolation.standard_path):
            __import__("_tfscope_trial.trial").trial.start(os.environ["TFSCOPE_TRIAL"])
        _isolation.forget_imports_since(_before)
    _this = sys.modules.pop("sitecustomize")  # Python 2 clears a module that nothing refers to
    __import__("sitecustomize")  # if there is no other, `site` ignores the ImportError, as it does without tfscope

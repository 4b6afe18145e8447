"""Run `python -I -S warden keep|supervise PLAN.json`. Bubblewrap starts the second form inside its namespaces."""

import os
import sys
import types

if __name__ == "__main__":
    # Stand-ins for the enclosing package, so that nothing else of tfscope or of its directory is imported.
    _here = os.path.dirname(os.path.abspath(__file__))
    sys.path.remove(_here)
    sys.modules["tfscope"] = types.ModuleType("tfscope")
    sys.modules["tfscope"].__path__ = [os.path.dirname(os.path.dirname(_here))]

    from tfscope.trials.warden import lifetime, supervisor
    from tfscope.trials.warden.plan import Plan

    _role = lifetime.keep if sys.argv[1] == "keep" else supervisor.supervise
    sys.exit(_role(Plan.read(sys.argv[2])))

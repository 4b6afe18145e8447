"""Who holds the GIL, with the real py-spy."""

from tests.processes import eventually, script
from tfscope.collectors.process.gil import GilSampler, shares_in

SPINNING = """
import threading, time
def spin():
    while True: pass
threading.Thread(target=spin, name="producer", daemon=True).start()
print("ready", flush=True)
time.sleep(600)
"""


def test_the_thread_that_runs_python_holds_it_and_the_one_that_sleeps_does_not(tmp_path):
    with script(tmp_path, SPINNING) as job:
        job.stdout.readline()
        sampler = GilSampler(job.pid)
        eventually(lambda: sampler.done)
        shares = sampler.close().shares
    assert list(shares) == ["producer"]


def test_a_share_is_of_all_the_samples_that_were_due():
    folded = "thread (0x1): producer;spin (job.py:3) 90\nthread (0x1): producer;spin (job.py:4) 30\n"
    assert shares_in(folded + "thread (0x2);f (job.py:9) 15\n") == {"producer": 120 / 150, "0x2": 15 / 150}

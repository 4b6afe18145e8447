"""Run a sample job under a stopwatch, and write the reading to the file that TRUTH_JSON names.

python timed_sample.py NAME
"""

import json
import os
import sys
import time

from tfscope.samples.jobs import job

if __name__ == "__main__":
    train = job(sys.argv[1])
    start_s = time.time()
    train(False)
    end_s = time.time()
    with open(os.environ["TRUTH_JSON"], "w") as file:
        json.dump({"job_span_unix_s": [start_s, end_s], "seconds": {"job": end_s - start_s}}, file)

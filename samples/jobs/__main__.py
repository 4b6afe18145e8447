"""`python -m tfscope.samples.jobs NAME [--fixed]`."""

import argparse

from tfscope.samples.jobs import JOBS, job

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("name", choices=JOBS)
    parser.add_argument("--fixed", action="store_true")
    arguments = parser.parse_args()
    job(arguments.name)(arguments.fixed)

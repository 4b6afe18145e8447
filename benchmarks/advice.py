"""Whether the first finding is the right one, and whether its saving comes true.

Each job runs twice: as it is, and as its fixed twin. The measured saving is the difference between their ledgers, less
tfscope's own pauses. It is set against the first finding's range, or its bound, where the twin makes that very change.
"""

from __future__ import annotations

import argparse
import json
import re
import statistics
import tempfile
from pathlib import Path
from typing import Any

from tests.conftest import SHARED
from tests.recorded import record_each
from tfscope.analyzers.job.analysis import analyze
from tfscope.analyzers.workload import LEDGER_PHASES
from tfscope.report import Report
from tfscope.samples.jobs import JOBS

SETS = {"samples": None, "shared": SHARED / "jobs", "blind": Path(__file__).parent / "jobs"}
# Jobs whose twin makes another change than the one that is advised.
OTHER_CHANGE = {"generator_input", "leak"}


def jobs_of(name: str, scratch: Path) -> dict[str, tuple[str, str]]:
    directory = SETS[name]
    if directory is None:
        return {job: (f"samples:{job}", f"samples:{job}:fixed") for job in JOBS}
    paths = sorted(directory.glob("[a-z]*.py"))
    return {p.stem: (f"{p}:{scratch / p.stem}", f"{p}:{scratch / 'twin'}:--fixed") for p in paths}


def verdict_on(report: Report, truth: dict[str, Any]) -> str:
    findings = report.findings
    if any(re.search(truth["never"], each.fix, re.IGNORECASE) for each in findings if "never" in truth):
        return "WRONG"
    if truth.get("healthy"):
        return "WRONG" if any(each.severity == "problem" for each in findings) else "right"
    if "finding" in truth:
        return "right" if truth["finding"] in [each.id for each in findings[:2]] else "MISSED"
    if not {"advice", "where"} & truth.keys():
        return "right" if truth.get("category", report.verdict.category) == report.verdict.category else "MISSED"
    placed = bool(findings) and ("advice" in truth or truth["where"] in str(findings[0].where))
    return "right" if placed and re.search(truth.get("advice", ""), findings[0].fix, re.IGNORECASE) else "MISSED"


def own_s(report: Report) -> float:
    return report.wall_s - report.ledger["profiler"]


def judge(name: str, scratch: Path, every: int) -> None:
    jobs = dict(list(jobs_of(name, scratch).items())[::every])
    first = record_each(scratch, [job for job, _ in jobs.values()])
    reports = {job: analyze(recording) for job, (key, _) in jobs.items() if (recording := first[key])}
    advised = {
        job: finding
        for job, report in reports.items()
        for finding in report.findings[:1]
        if finding.saving_s and finding.phase in LEDGER_PHASES and job not in OTHER_CHANGE
    }
    (scratch / "twins").mkdir()
    twins = record_each(scratch / "twins", [jobs[job][1] for job in advised])
    print(f"\n{name:28}{'':8}{'remedy':24}{'run s':>7}{'simulated':>10}{'range':>14}{'measured':>10}")
    verdicts, errors, inside, held = [], [], 0, []
    for job, report in reports.items():
        stated = {"finding": JOBS[job][1]} if JOBS.get(job, (0, None))[1] else {"healthy": True}
        verdicts.append(verdict_on(report, json.loads((scratch / job).read_text()) if SETS[name] else stated))
        remedy = next((each.remedy.id for each in report.findings[:1] if each.remedy), "")
        figures = ""
        if job in advised and (saving := advised[job].saving_s) and (twin := twins[jobs[job][1]]):
            measured = own_s(report) - own_s(analyze(twin))
            if saving.basis == "bound":
                held.append(measured <= saving.high)
            else:
                errors.append(abs(saving.estimate - measured) / own_s(report))
                inside += saving.low <= measured <= saving.high
            figures = f"{saving.estimate:10.2f}{f'{saving.low:.2f}–{saving.high:.2f}':>14}{measured:10.2f}"
        print(f"{job:28}{verdicts[-1]:8}{remedy:24}{own_s(report):7.2f}{figures}")
    print(f"{verdicts.count('right')} of {len(verdicts)} right, {verdicts.count('WRONG')} wrong", end="; ")
    print(f"did not run: {', '.join(jobs.keys() - reports.keys()) or 'none'}")
    if errors:
        print(f"median error {statistics.median(errors):.1%} of the run; {inside} of {len(errors)} inside the range")
    print(f"{sum(held)} of {len(held)} bounds held")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", choices=SETS, action="append")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    for name in options.set or SETS:
        with tempfile.TemporaryDirectory() as scratch:
            judge(name, Path(scratch), 8 if options.quick else 1)


if __name__ == "__main__":
    main()

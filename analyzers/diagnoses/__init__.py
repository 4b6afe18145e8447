"""Find where a job's time goes. A diagnosis is a function from a Job to its symptoms, and words no fix."""

from __future__ import annotations

from tfscope.analyzers.diagnoses import compiling, dispatch, evaluation, gpu, host, lifecycle, machine, model, pipeline
from tfscope.analyzers.facts import Job
from tfscope.analyzers.symptoms.base import Symptom

MODULES = (host, pipeline, compiling, dispatch, evaluation, model, gpu, machine, lifecycle)


def diagnose(job: Job) -> list[Symptom]:
    return [symptom for module in MODULES for diagnosis in module.DIAGNOSES for symptom in diagnosis(job)]

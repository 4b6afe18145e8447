"""Time to analyse one very large step: reading it, its ledger, op graph, critical path, slack and a replay."""

from __future__ import annotations

import argparse
import random
import tempfile
import time
from pathlib import Path

from tests import xplanes
from tfscope.analyzers.graph import structure_of
from tfscope.analyzers.trace import summarise
from tfscope.collectors.xplane import read_xplane
from tfscope.recording import Rank
from tfscope.recording.notes import Graph, GraphNode


def cpu_step(ops: int) -> tuple[xplanes.Job, Rank]:
    """Distinct ops on four threads, each reading two recent ones, with the graph that the probe would save."""
    job, rank, chance = xplanes.Job(), Rank(), random.Random(0)
    run, names = job.call(0, ops * 5), [f"model/block_{index // 100}/op_{index}" for index in range(ops)]
    nodes = []
    for index, name in enumerate(names):
        job.op(run, f"{name}:MatMul", index * 5, 18, thread=f"tf_Compute/{index % 4}")
        inputs = chance.choices(names[max(index - 40, 0) : index - 3], k=2) if index > 3 else []
        nodes.append(GraphNode(name, "MatMul", tuple(inputs), file="model.py", line=index % 300 + 1))
    rank.add(Graph("train_step", tuple(nodes)))
    return job, rank


def gpu_step(ops: int) -> tuple[xplanes.Job, Rank]:
    return xplanes.gpu_job(steps=1, kernels=ops, kernel_us=30), Rank()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="5,000 ops rather than 50,000")
    ops = 5_000 if parser.parse_args().quick else 50_000
    print(f"{'step':<10}{'nodes':>8}{'edges':>8}{'read':>7}{'ledger':>8}{'graph':>7}{'replay':>8}{'total s':>9}")
    for make in (cpu_step, gpu_step):
        job, rank = make(ops)
        with tempfile.TemporaryDirectory() as scratch:
            path = job.save(Path(scratch) / "step.xplane.pb")
            times = [time.perf_counter()]
            trace = read_xplane(path)
        times.append(time.perf_counter())
        summary = summarise(trace)
        summary.standalone.over(*summary.span)
        times.append(time.perf_counter())
        graph = structure_of(rank, [summary]).graph
        assert graph is not None and min(graph.slack_s) < 1e-9 and len(graph.graph) == len(graph.nodes)
        times.append(time.perf_counter())
        graph.replay(cores=2)
        times.append(time.perf_counter())
        parts = "".join(f"{times[index + 1] - times[index]:{width}.2f}" for index, width in enumerate((7, 8, 7, 8)))
        print(f"{make.__name__:<10}{len(graph.nodes):8}{len(graph.edges):8}{parts}{times[-1] - times[0]:9.2f}")


if __name__ == "__main__":
    main()

"""Savings, by value."""

import numpy as np
import pytest

from tests.written import blame, workload
from tfscope.analyzers.graph import Node, StepGraph
from tfscope.analyzers.simulator import AtStake, Effect, of_compiling, saving_of
from tfscope.analyzers.timeline import DROP
from tfscope.recording.notes import Runtime
from tfscope.report.machine import Op, Stage

COMPUTE, HOST, WAIT = blame("compute"), blame("host", 3), blame("input", stage="Map")


def saved(work, **effect):
    return saving_of(work, Effect(**effect)).estimate


def test_time_taken_off_the_training_thread_is_saved():
    assert saved(workload({COMPUTE: 6, HOST: 4}), removed={HOST: 3}) == pytest.approx(3)


def test_it_is_saved_only_until_the_pipeline_is_the_limit():
    work = workload({COMPUTE: 6, HOST: 4}, producer_step_s=0.009)
    assert saved(work, removed={HOST: 4}) == pytest.approx(1)


def test_the_calls_that_replace_eager_ops_cost_something():
    assert saved(workload({COMPUTE: 6, HOST: 4}), removed={HOST: 4}, calls=1000) == pytest.approx(3.6)


@pytest.mark.parametrize(("compute_s", "wait_s", "saved_s"), [(7, 3, 3), (3, 7, 3), (5, 5, 5)])
def test_overlap_saves_the_shorter_of_the_two(compute_s, wait_s, saved_s):
    assert saved(workload({COMPUTE: compute_s, WAIT: wait_s}), moved={WAIT: wait_s}) == pytest.approx(saved_s)


@pytest.mark.parametrize(("cores", "idle", "left_s"), [(8, False, 1.0), (2, False, 10 / 1.9), (2, True, 1.125)])
def test_workers_share_the_cores_unless_they_only_wait(cores, idle, left_s):
    work = workload({COMPUTE: 1, WAIT: 9}, cores=cores, cpu_s=10 if cores == 2 else 7)
    assert saved(work, moved={WAIT: 9}, workers=8, idle=idle) == pytest.approx(10 - max(left_s, 9 / 8))


def test_threads_that_need_the_gil_cannot_overlap():
    assert saved(workload({HOST: 5, WAIT: 5}), moved={WAIT: 5}, gil_s=9.5) == pytest.approx(0.5)


@pytest.mark.parametrize(("name", "saved_s"), [("long", 2), ("beside", 0), ("last", 4)])
def test_an_op_saves_only_what_the_steps_graph_waits_for(name, saved_s):
    nodes = [Node("long", "op", "compute", 0, 0.006), Node("beside", "op", "compute", 0, 0.004)]
    graph = StepGraph(
        [*nodes, Node("last", "op", "compute", 0.006, 0.004)], np.array([[0, 2], [1, 2]]), 0.01, "dataflow"
    )
    seconds = {blame("compute", op="long"): 4, blame("compute", op="beside"): 2, blame("compute", op="last"): 4}
    removed = {key: value for key, value in seconds.items() if key.where.op == name}
    assert saved(workload(seconds, step_graph=graph), removed=removed) == pytest.approx(saved_s)


def test_no_saving_or_range_exceeds_the_run():
    work = workload({HOST: 10})
    for effect in (Effect({HOST: 10}), Effect({HOST: 30}), AtStake(30)):
        saving = saving_of(work, effect)
        assert 0 <= saving.low <= saving.estimate <= saving.high <= 10


def test_a_bound_on_a_gpu_is_the_time_at_stake():
    saving = saving_of(workload({COMPUTE: 6, HOST: 4}, runtime=Runtime(gpus=1, used=True)), AtStake(4))
    assert (saving.basis, saving.low, saving.high) == ("bound", 0, 4)


def test_a_bound_on_a_cpu_allows_for_the_rest_to_get_faster():
    assert 4 < saving_of(workload({COMPUTE: 6, HOST: 4}), AtStake(4)).high < 6


def test_a_bound_counts_the_time_that_nothing_explains():
    assert saving_of(workload({blame("unattributed"): 6, HOST: 4}), AtStake(4)).high == 10


def test_the_stall_at_the_end_of_a_pass_shrinks_with_the_pass():
    work = workload({COMPUTE: 2, WAIT: 6}, phases={"between_epochs": {blame("input", 9, op=DROP): 2}})
    assert saved(work, removed={WAIT: 6}) == pytest.approx(7.5)


def test_a_pipeline_that_never_rests_gives_its_core_back_to_the_model():
    ahead = [Stage("Prefetch", None, 0.0, False, "Prefetch", asynchronous=True)]
    assert saved(workload({COMPUTE: 4, WAIT: 6}, stages=ahead), removed={WAIT: 6}) == pytest.approx(7)


def test_nothing_else_goes_with_a_sleep():
    assert saving_of(workload({COMPUTE: 6, HOST: 4}), AtStake(4, idle=True)).high == 4


@pytest.mark.parametrize(("count", "saved_s"), [(100_000, 7), (1000, 4)], ids=["small", "large"])
def test_a_graph_saves_some_of_the_time_of_small_eager_ops(count, saved_s):
    dispatch = {blame("framework", 3): 4}
    work = workload(
        dispatch | {blame("compute", op="eager/Mul:Mul"): 6}, ops=[Op("eager/Mul", "Mul", "CPU:0", count, 6)]
    )
    assert saving_of(work, of_compiling(work, dispatch, 0)).estimate == pytest.approx(saved_s)


def test_without_a_probe_a_bound_allows_for_the_time_that_stacks_do_not_explain():
    work = workload({COMPUTE: 2, HOST: 6, blame("unattributed"): 2}, probed=False, sampled=True)
    assert saving_of(work, AtStake(6)).high == pytest.approx(8)


def test_no_more_is_saved_than_the_passes_that_shrink_take():
    work = workload({COMPUTE: 9, HOST: 1})
    assert saving_of(work, Effect({HOST: 0.9}, whole_steps=True, out_of_s=1.0)).high == 1.0


def test_less_work_between_epochs_leaves_the_stall_as_long_as_it_was():
    work = workload({COMPUTE: 6}, phases={"between_epochs": {blame("input", 9, op=DROP): 2, HOST: 2}})
    assert saving_of(work, Effect({HOST: 2})).estimate == pytest.approx(2)

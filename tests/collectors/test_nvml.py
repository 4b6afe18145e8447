"""The real NVML binding, against a stand-in for the driver's library."""

import ctypes
import os
import shutil
import subprocess
from pathlib import Path

import pynvml
import pytest

from tfscope.analyzers.ledger.gpu_use import gpu_use
from tfscope.collectors.process import nvml
from tfscope.collectors.process.nvml import Gpus, gpus_by_pid
from tfscope.recording import InputError, Rank
from tfscope.recording.notes import Runtime
from tfscope.recording.tables import Counters
from tfscope.trials.cards import free_cards

BUS_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    built = tmp_path_factory.mktemp("nvml") / "stand-in.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", built, Path(__file__).with_name("stand_in_nvml.c")], check=True)
    return ctypes.CDLL(str(built))


@pytest.fixture
def driver(library, monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", library)
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    monkeypatch.setenv("STAND_IN_JOB", str(os.getpid()))


def readings(environment, pid=None):
    gpus = Gpus(pid or os.getpid(), environment)
    counters = gpus.poll()
    gpus.close()
    assert set(counters.device) == {0}
    return dict(zip(counters.name, counters.value, strict=True))


@pytest.mark.parametrize(
    ("visible", "order", "names"),
    [
        (None, BUS_ORDER, ["Slow", "Fast", "Split"]),
        (None, {}, ["Fast", "Split", "Slow"]),
        ("2, 0", BUS_ORDER, ["Split", "Slow"]),
        ("0", {}, ["Fast"]),
        ("", {}, []),
        ("-1", {}, []),
        ("1,9,0", BUS_ORDER, ["Fast"]),
        ("1,1", {}, []),
        ("GPU-aaaa-0000,GPU-bbc", {}, ["Slow", "Split"]),
        ("GPU-bb", {}, []),
        ("MIG-eeee-4444", {}, ["Split MIG 2g"]),
        ("MIG-GPU-bbcc-2222/7/0", {}, ["Split MIG 1g"]),
    ],
)
def test_devices_are_those_the_job_sees_in_its_order(driver, visible, order, names):
    gpus = Gpus(os.getpid(), order | ({} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}))
    assert [(gpu.index, gpu.name, gpu.memory_bytes) for gpu in gpus.notes()] == [
        (index, name, 16 << 30) for index, name in enumerate(names)
    ]
    gpus.close()


def test_counters_are_in_their_named_units_and_leave_out_other_processes(driver):
    assert readings({"CUDA_VISIBLE_DEVICES": "GPU-bbbb"}) == {
        "gpu.utilisation": 0.4,
        "gpu.memory_bytes": 2 << 30,
        "gpu.power_w": 101.5,
        "gpu.power_limit_w": 300,
        "gpu.temperature_c": 71,
        "gpu.sm_clock_mhz": 1230,
        "gpu.throttle_reasons": 0x24,
        "gpu.process_utilisation": 0.25,
        "gpu.process_memory_bytes": 512 << 20,
    }


def test_a_job_that_nvml_does_not_list_has_an_unknown_share_not_a_zero_one(driver):
    assert not [name for name in readings({"CUDA_VISIBLE_DEVICES": "GPU-aaaa"}) if "process" in name]


def test_a_mig_instance_has_its_own_memory_its_cards_power_and_no_utilisation(driver):
    found = readings({"CUDA_VISIBLE_DEVICES": "MIG-dddd"})
    assert (found["gpu.memory_bytes"], found["gpu.power_w"]) == (4 << 30, 102.5)
    assert "gpu.utilisation" not in found


def test_processes_are_listed_with_their_cards(driver):
    assert gpus_by_pid() == {os.getpid(): [1], 1: [1]}


def test_a_card_that_another_process_holds_is_refused_for_a_trial(driver, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-bbbb")
    with pytest.raises(InputError, match=rf"GPU 1 is in use by process {os.getpid()}, which holds 2\.1 GB"):
        free_cards()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-aaaa")
    assert [card.position for card in free_cards()] == [0]


def test_without_the_driver_there_is_nothing_and_no_error(monkeypatch):
    monkeypatch.setattr(pynvml, "nvmlLib", ctypes.CDLL(None))  # a library with no NVML in it
    monkeypatch.setattr(pynvml, "_nvmlGetFunctionPointer_cache", {})
    gpus = Gpus(os.getpid(), {})
    assert (gpus.notes(), len(gpus.poll()), gpus_by_pid()) == ([], 0, {})
    gpus.close()


def test_the_jobs_own_choice_of_gpus_replaces_what_its_environment_showed(driver):
    gpus = Gpus(os.getpid(), BUS_ORDER)
    before = gpus.poll()
    [choice] = gpus.follow(Runtime(cuda={**BUS_ORDER, "CUDA_VISIBLE_DEVICES": "2,1"}, visible=(1,), used=(1,)))
    rank = Rank(counters=Counters.concat([before, gpus.poll()]))
    rank.add(choice)
    use = gpu_use(rank)
    assert ([(gpu.index, gpu.name) for gpu in use.visible], use.used) == ([(1, "Fast")], {1})
    assert use.counters.value[use.counters.name == "gpu.utilisation"].tolist() == [0.4]


def test_from_outside_the_jobs_gpu_is_the_one_that_lists_it(driver):
    gpus = Gpus(os.getpid(), BUS_ORDER)
    rank = Rank(counters=gpus.poll())
    rank.add(*gpus.notes())
    assert ([gpu.name for gpu in gpu_use(rank).visible], gpu_use(rank).used) == (["Fast"], {1})


@pytest.mark.parametrize(
    ("listed_on", "visible", "runtime", "expected"),
    [
        pytest.param("1", "0", None, {0: "Fast"}, id="a Slurm cgroup, passively"),
        pytest.param("1", "0", {"visible": (0,), "used": (0,)}, {0: "Fast"}, id="a Slurm cgroup, with the probe"),
        pytest.param("1", None, {"visible": (0,), "used": (0,)}, {0: "Fast"}, id="a container"),
        pytest.param("12", "0,1", {"visible": (0, 1), "used": (0,)}, {0: "Fast", 1: "Split"}, id="two cards"),
        pytest.param("12", "1,0", None, {0: "Split", 1: "Fast"}, id="two cards, reordered"),
        pytest.param("1", "0,1", {"visible": (0, 1), "used": (0,)}, {0: "Fast"}, id="one of two opened"),
        pytest.param("2", None, {"visible": (1,), "used": (1,)}, {1: "Split"}, id="its own second card"),
        pytest.param("24", "0", None, {0: "Split MIG 2g"}, id="a MIG instance"),
        pytest.param("1", "0,1", {"visible": (0, 1), "used": (1,)}, {0: "Slow", 1: "Fast"}, id="the same numbers"),
        pytest.param("", "0", {"visible": (0,), "used": (0,)}, {0: "Slow"}, id="not listed"),
    ],
)
def test_the_jobs_cards_are_those_that_list_it_under_the_jobs_own_numbers(
    driver, monkeypatch, listed_on, visible, runtime, expected
):
    monkeypatch.setenv("STAND_IN_DEVICES", listed_on)
    environment = BUS_ORDER | ({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    gpus, rank = Gpus(os.getpid(), environment), Rank()
    rank.add(*gpus.notes(), *gpus.check_numbering())
    if runtime:
        rank.add(*gpus.follow(Runtime(cuda=environment, **runtime)))
    assert {gpu.index: gpu.name for gpu in gpu_use(rank).visible} == expected


def test_readings_of_a_neighbours_card_from_before_the_job_was_listed_are_dropped(driver, monkeypatch):
    monkeypatch.setattr(nvml, "FIRST_CHECK_S", 0)
    gpus, rank, tables = Gpus(os.getpid(), BUS_ORDER | {"CUDA_VISIBLE_DEVICES": "0"}), Rank(), []
    rank.add(*gpus.notes())
    for listed_on in ("", "1", ""):  # it starts, trains, and closes the card as it ends
        monkeypatch.setenv("STAND_IN_DEVICES", listed_on)
        rank.add(*gpus.check_numbering())
        tables.append(gpus.poll())
    rank.counters = Counters.concat(tables)
    use = gpu_use(rank)
    assert use.counters.value[use.counters.name == "gpu.utilisation"].tolist() == [0.4, 0.4]
    assert use.used == {0}

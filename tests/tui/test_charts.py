"""The charts of the terminal UI say what they show, and hide no stall."""

from dataclasses import replace

from tests.built import Job
from tests.screens import LARGE, SMALL, Driver, piloted
from tfscope.recording import Recording
from tfscope.tui.subject import Subject


def stalling(epochs, steps):
    job = Job()
    for epoch in range(1, epochs + 1):
        for index in range(steps):
            job.step(5.0 if (epoch, index) == (2, 7) else 0.5, epoch, index)
    return job.recording()


@piloted
async def test_one_stall_in_hours_of_steps_is_marked_and_is_the_top_of_the_overlay():
    recording = stalling(4, 5000)
    async with Driver(Subject("job", lambda: recording), LARGE) as ui:
        assert "▲5.0 s" in await ui.press("1")
        overlay = (await ui.press("2")).partition("Epochs laid over each other")[2]
        assert "5.0 s" in overlay.splitlines()[1] and "A point is the slowest of 25 steps." in overlay


@piloted
async def test_a_chart_of_one_rank_names_it():
    ranks = [stalling(2, 10).ranks[0] for _ in range(2)]
    for number, rank in enumerate(ranks):
        rank.add(replace(rank.process, rank=number, host=f"node{number}"))
    async with Driver(Subject("job", lambda: Recording(ranks)), LARGE) as ui:
        assert "Step time, rank 0, one of 2" in await ui.press("1")


@piloted
async def test_a_logs_first_epoch_has_its_time_and_an_epoch_is_not_called_a_step(shared):
    async with Driver(shared / "public/logs/keras2-resnet50-progbar", SMALL) as ui:
        assert "›1           27.2 s" in await ui.press("2")  # Keras printed 544 ms for each of 50 steps
    async with Driver(shared / "public/events/keras2-food101", SMALL) as ui:
        screen = await ui.press("1")
        assert "Epoch time" in screen and "Step time" not in screen


@piloted
async def test_a_tensorboard_folders_epochs_are_the_logs_and_can_be_chosen_and_compared(shared):
    async with Driver(shared / "public/made-up/tensorboard-two-fits", LARGE) as ui:
        assert "Flame graph of the 76 ms profiled" in await ui.press("3")
        assert "totals for 200 steps, as in epoch 5" in await ui.press("2", *["down"] * 3, "c", "down", "c")
        assert "200 steps in 1 epoch" in await ui.press("2", "enter")

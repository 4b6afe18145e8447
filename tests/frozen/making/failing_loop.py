"""A loop of marked steps that ends in an exception."""

import time

import tfscope


def prepare(step):
    time.sleep(0.03)
    if step == 80:
        raise ValueError("no such shard")


for step in range(100):
    prepare(step)
    with tfscope.step():
        time.sleep(0.005)

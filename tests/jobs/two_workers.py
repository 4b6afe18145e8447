"""One worker of a MultiWorkerMirroredStrategy job. Worker 1 does numpy work before each step.

Arguments: the two workers' ports. The worker's number comes from TF_CONFIG, or else from Open MPI.
"""

import json
import os
import sys
import time

import numpy as np
import tensorflow as tf

STEPS, EXTRA_S = 40, 0.25


def augment(values):
    end = time.perf_counter() + EXTRA_S
    while time.perf_counter() < end:
        np.sort(values)  # planted


def main():
    if "TF_CONFIG" not in os.environ:
        cluster = {"worker": ["127.0.0.1:" + port for port in sys.argv[1:]]}
        task = {"type": "worker", "index": int(os.environ["OMPI_COMM_WORLD_RANK"])}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": cluster, "task": task})
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    with strategy.scope():
        weights = tf.Variable(tf.zeros([64, 64]), aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA)

    def replica_step(batch):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((batch @ weights - 1) ** 2)
        gradient = tf.distribute.get_replica_context().all_reduce("mean", tape.gradient(loss, weights))
        weights.assign_sub(0.01 * gradient)

    step = tf.function(lambda batch: strategy.run(replica_step, args=(batch,)))
    batch, values = tf.ones([32, 64]), np.random.default_rng(0).random(200_000)
    for _ in range(STEPS):
        if strategy.cluster_resolver.task_id == 1:
            augment(values)
        step(batch)


main()

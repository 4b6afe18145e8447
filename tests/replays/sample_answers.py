"""The right answers for the jobs in `samples/jobs`, read from their source, under the keys that known-cause jobs use.

`where` is part of the planted finding's place. `slept_s` is what the job's own calls of `sleep` add up to.
"""

ANSWERS = {
    "numpy_between_batches": {"steps": 80, "epochs": 4, "category": "host", "where": "rank_normalise"},
    "numpy_between_epochs": {"steps": 150, "epochs": 5, "category": "host", "where": "cluster_labels"},
    "slow_callback": {"steps": 180, "epochs": 3, "category": "host", "where": "on_train_batch_end"},
    "checkpoints": {"steps": 160, "where": "checkpoints"},
    "summaries": {"steps": 300, "where": "summaries"},
    "sleeping": {"steps": 200, "where": "sleeping", "slept_s": 200 * 0.01},
    "leak": {"where": "leak"},
    "serial_map": {"steps": 60, "epochs": 3, "category": "input", "where": "random_thumbnail"},
    "no_prefetch": {"steps": 60, "epochs": 2, "where": "download", "slept_s": 60 * 0.025},
    "no_cache": {"steps": 90, "epochs": 6, "category": "input", "where": "thumbnail"},
    "map_before_batch": {"steps": 120, "epochs": 4, "category": "input", "where": "jitter"},
    "py_function": {"steps": 120, "epochs": 4, "category": "input", "where": "clip"},
    "slow_reads": {"steps": 80, "epochs": 2, "category": "input", "where": "download"},
    "shuffle_refill": {"steps": 150, "epochs": 5, "category": "input", "where": "Shuffle"},
    "too_many_threads": {"steps": 48, "epochs": 4, "category": "input"},
    "retracing": {"steps": 300, "category": "compile", "where": "train_step"},
    "xla_shapes": {"steps": 200, "category": "compile", "where": "train_step"},
    "eager_step": {"steps": 300, "category": "framework", "where": "update"},
    "predict_in_loop": {"steps": 0, "eval_steps": 60, "where": "predict_in_loop"},
    "fit_in_loop": {"steps": 20, "where": "fit_in_loop"},
    "small_steps": {"steps": 3072, "epochs": 3, "where": "small_steps"},
    "device_sync": {"steps": 61, "where": "device_sync"},
    "validation": {"steps": 48, "epochs": 4, "eval_steps": 240, "where": "validation"},
    "small_eval_batches": {"steps": 48, "epochs": 3, "eval_steps": 2048, "where": "small_eval_batches"},
    "second_gradient": {"steps": 100, "category": "compute", "where": "train_step"},
    "xla": {"steps": 45, "epochs": 3, "category": "compute"},
    "conv": {"steps": 75, "epochs": 3, "category": "compute", "healthy": True},
    "recurrent": {"steps": 60, "epochs": 3, "category": "compute", "healthy": True},
    "transformer": {"steps": 60, "epochs": 3, "category": "compute", "healthy": True},
    "embedding": {"steps": 90, "epochs": 3, "category": "compute", "healthy": True},
}

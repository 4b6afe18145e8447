"""Everything in a job that the probe touches, and why.

Releases move and rename functions, so a hook lists all their homes, and takes those that exist. A method is hooked only
in the class that defines it. A launched job also has a few built-in functions replaced, which `replacements.py` lists.
"""

from __future__ import annotations

from typing import NamedTuple


class Hook(NamedTuple):
    observer: str
    """The method of TensorFlowHooks, KerasHooks, BackendHooks or Choices that hears of each call."""
    modules: tuple[str, ...]
    functions: tuple[str, ...]
    reason: str
    times: str = ""
    """Which of its calls become rows of the Calls table: `all`, `some`, or none."""
    backends: tuple[str, ...] = ()
    """In Keras 3, those on which it goes in, if not all. PyTorch's compiler would trace into one that a step calls."""


def _tf(*modules: str) -> tuple[str, ...]:
    return tuple("tensorflow.python." + module for module in modules)


def _keras_2(*modules: str) -> tuple[str, ...]:
    roots = ("tf_keras.src", "keras.src", "keras", "tensorflow.python.keras")
    return tuple(f"{root}.{module}" for root in roots for module in modules)


def _callback(observer: str, method: str, reason: str) -> Hook:
    modules = ("keras.src.callbacks.callback_list", *_keras_2("callbacks"))
    return Hook(observer, modules, ("CallbackList." + method,), reason)


_FUNCTIONS = _tf("eager.polymorphic_function.polymorphic_function", "eager.def_function")
_CONCRETE = _tf(
    "eager.polymorphic_function.concrete_function", "eager.polymorphic_function.monomorphic_function", "eager.function"
)
_ITERATORS, _DATASETS, _MODELS = _tf("data.ops.iterator_ops"), _tf("data.ops.dataset_ops"), _keras_2("engine.training")
_OTHERS, _EPOCHS = ("jax", "torch"), ("keras.src.trainers.epoch_iterator",)
_TRAINERS = tuple(f"keras.src.backend.{name}.trainer" for name in _OTHERS)
_OPTIMIZERS = _keras_2(
    "optimizers.optimizer",
    "optimizers.legacy.optimizer_v2",
    "optimizers.optimizer_v2.optimizer_v2",
    "optimizers.optimizer_experimental.optimizer",
    "optimizer_v2.optimizer_v2",
)

HOOKS = (
    Hook(
        "function",
        _FUNCTIONS + _CONCRETE,
        ("Function.__call__", "ConcreteFunction.__call__"),
        "Most steps are a call of a tf.function.",
        "all",
    ),
    Hook("graph_run", _CONCRETE, ("ConcreteFunction._call_flat",), "The graph that runs says whether a call trains."),
    Hook(
        "tracing",
        _tf("framework.func_graph"),
        ("func_graph_from_py_func",),
        "Tracing is compilation, inside a call or outside.",
        "all",
    ),
    Hook(
        "conversion",
        _tf("autograph.pyct.transpiler"),
        ("_PythonFnFactory.create",),
        "Stacks in AutoGraph's generated code lead back to the user's lines.",
    ),
    Hook(
        "replicated",
        _tf("distribute.distribute_lib"),
        ("StrategyBase.run",),
        "An eager step under a strategy runs on other threads.",
        "all",
    ),
    Hook("session_run", _tf("client.session"), ("BaseSession.run",), "A step of TensorFlow 1.", "all"),
    Hook(
        "keras_function",
        _keras_2("backend"),
        ("GraphExecutionFunction.__call__",),
        "Keras in graph mode bypasses Session.run.",
        "all",
    ),
    Hook("gradient", _tf("eager.backprop"), ("GradientTape.gradient",), "An eager step takes a gradient.", "all"),
    Hook(
        "fetch",
        _ITERATORS + _tf("distribute.input_lib"),
        (
            *("OwnedIterator._next_internal", "OwnedIterator.get_next_as_optional"),
            *("IteratorV2._next_internal", "IteratorV2.get_next_as_optional"),
            *("DistributedIteratorBase.get_next", "DistributedIteratorBase.get_next_as_optional"),
        ),
        "The wait for a batch.",
        "all",
    ),
    Hook(
        "iterator",
        _ITERATORS,
        ("OwnedIterator._create_iterator", "IteratorV2._create_iterator"),
        "A pass over a dataset begins, and shows the pipeline's stages.",
        "all",
    ),
    Hook(
        "graph_iterator",
        _DATASETS,
        ("DatasetV1._make_one_shot_iterator", "DatasetV1._make_initializable_iterator"),
        "The same in TensorFlow 1.",
    ),
    Hook("dataset", _DATASETS, ("DatasetV2.__init__",), "The line that built each stage."),
    Hook(
        "sync",
        _tf("framework.ops", "eager.context"),
        ("_EagerTensorBase._numpy", "async_wait"),
        "Reading a result waits for an asynchronous device.",
        "all",
    ),
    Hook(
        "checkpoint",
        (
            *_tf("checkpoint.checkpoint", "training.tracking.util", "training.saver", "saved_model.save"),
            *("keras.src.models.model", *_MODELS),
        ),
        (
            *("Checkpoint.write", "Checkpoint._write", "Saver.save", "save_and_return_nodes"),
            *("Model.save", "Model.save_weights", "Model.export"),
        ),
        "Saving runs graphs and traces functions, which would look like steps and retracing.",
        "all",
    ),
    Hook(
        "profiler",
        _tf("profiler.profiler_v2", "eager.profiler"),
        ("start", "warmup"),
        "Only one profiler can run, and the user's comes first.",
    ),
    Hook(
        "session_callable",
        _tf("client.session"),
        ("BaseSession.make_callable",),
        "The same, for a callable that can be given RunOptions with a trace level.",
    ),
    Hook(
        "callable_options",
        _tf("client.session"),
        ("BaseSession._make_callable_from_options",),
        "The same, for one that is made with them.",
    ),
    Hook(
        "model_call",
        _MODELS,
        ("Model.__call__",),
        "An eager forward pass, which is all that an evaluation step may do.",
        "all",
    ),
    Hook(
        "model_call",
        ("keras.src.layers.layer", *_keras_2("engine.base_layer")),
        ("Layer.__call__",),
        "The same, where a model inherits its call.",
        "some",
        ("tensorflow",),
    ),
    Hook(
        "layer",
        ("keras.src.layers.layer", *_keras_2("engine.base_layer")),
        ("Layer.__init__",),
        "The line that made each layer, and so its ops.",
    ),
    Hook(
        "update",
        ("keras.src.optimizers.base_optimizer", *_OPTIMIZERS),
        ("BaseOptimizer.apply", "_BaseOptimizer.apply_gradients", "OptimizerV2.apply_gradients"),
        "An eager step ends with its update.",
        "all",
        ("tensorflow",),
    ),
    Hook(
        "on_batch",
        _MODELS,
        ("Model.train_on_batch", "Model.test_on_batch", "Model.predict_on_batch"),
        "Keras 2 hides the batch in an iterator before its function sees it.",
    ),
    Hook(
        "python_batch",
        ("keras.src.trainers.data_adapters.py_dataset_adapter", *_keras_2("engine.data_adapter")),
        ("PyDatasetAdapter._standardize_batch", "GeneratorDataAdapter._standardize_batch"),
        "The batches of a Sequence or a generator can each have another size.",
        backends=("tensorflow",),
    ),
    Hook(
        "batch_made",
        _TRAINERS,
        ("_data_to_jax_arrays_on_devices", "_distribute_data"),
        "On JAX a step fetches its own batch, and has it once this is called.",
    ),
    Hook("next_batch", _EPOCHS, ("EpochIterator.__next__",), "The wait for a batch, on PyTorch.", "all", ("torch",)),
    Hook("new_pass", _EPOCHS, ("EpochIterator.__iter__",), "A pass over the data begins.", "", _OTHERS),
    Hook(
        "one_batch",
        _TRAINERS,
        tuple(
            f"{trainer}.{mode}_on_batch"
            for trainer in ("Trainer", "JAXTrainer", "TorchTrainer")
            for mode in ("train", "test", "predict")
        ),
        "A step of the job's own loop, on JAX or PyTorch.",
        "all",
    ),
    Hook(
        "result",
        ("keras.src.utils.python_utils",),
        ("pythonify_logs",),
        "Reading a step's logs waits for the device.",
        "all",
        _OTHERS,
    ),
    Hook(
        "result",
        ("keras.src.callbacks.callback_list",),
        ("CallbackList._flush_futures",),
        "So does waiting for the threads that read them.",
        "all",
    ),
    Hook(
        "compiling",
        ("jax._src.compiler", "torch._dynamo.convert_frame"),
        ("compile_or_get_cached", "_compile"),
        "A step is compiled, perhaps not for the first time.",
    ),
    Hook(
        "object_configured",
        ("keras.src.trainers.trainer", *_MODELS, *_FUNCTIONS),
        ("BaseTrainer.compile", "Trainer.compile", "Model.compile", "Function.__init__"),
        "The call that says how a step is compiled is where an edit goes.",
    ),
    Hook(
        "sequence_made",
        ("keras.src.trainers.data_adapters.py_dataset_adapter",),
        ("PyDataset.__init__",),
        "The same for a PyDataset's workers.",
    ),
    Hook(
        "policy_set",
        ("keras.src.dtype_policies.dtype_policy", *_keras_2("mixed_precision.policy")),
        ("set_dtype_policy", "set_global_policy"),
        "The same for the precision.",
    ),
    Hook(
        "eager_mode_set",
        _FUNCTIONS + _tf("eager.polymorphic_function.eager_function_run"),
        ("run_functions_eagerly",),
        "The same for eager mode.",
    ),
    Hook(
        "threads_set",
        _tf("framework.config"),
        ("set_intra_op_parallelism_threads",),
        "The same for the threads of an op.",
    ),
    Hook("profiler", ("jax._src.profiler",), ("start_trace",), "JAX, too, runs one profiler at a time."),
    Hook("profiler_server", ("jax._src.profiler",), ("start_server",), "Its server may start one at any time."),
    # `fit` calls its CallbackList whether or not there are callbacks. Adding a callback instead would make Keras 2 wait
    # for the device on every step.
    *(
        _callback(f"{mode}_{event}", f"on_{mode}_{event}", reason)
        for mode in ("train", "test", "predict")
        for event, reason in (
            ("begin", "A pass begins, and says how long it will be."),
            ("end", "A pass ends."),
            ("batch_begin", "A step begins."),
            ("batch_end", "A step ends, and says how many it stood for."),
        )
    ),
    _callback("batch_hook", "_call_batch_hook", "Keras's loops for graph mode skip the on_*_batch_* methods."),
    _callback("epoch_begin", "on_epoch_begin", "An epoch begins."),
    _callback("epoch_end", "on_epoch_end", "An epoch ends, after its validation and callbacks."),
)

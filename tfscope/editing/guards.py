"""The functions that an edit adds to the user's file, so that it stays right when the job does something new."""

from __future__ import annotations

from dataclasses import dataclass
from textwrap import dedent


@dataclass(frozen=True)
class Guard:
    name: str
    code: str
    """It calls itself NAME, since the file may already use its name. OPTIONS stands for more arguments."""
    imports: tuple[str, ...] = ()

    def source(self, name: str, **values: object) -> str:
        code = dedent(self.code).strip() + "\n"
        for key, value in {"NAME": name, "OPTIONS": "", **values}.items():
            code = code.replace(key, str(value))
        return code


RETRACE = Guard(
    "retrace_on",
    '''
    def NAME(state):
        """Like `tf.function`, but with a graph for each list of values that `state` returns for a call."""

        def decorate(function):
            graphs = {}

            def call(*args, **kwargs):
                try:
                    values = state(*args, **kwargs)
                except (AttributeError, LookupError, NameError, TypeError):  # one of them is not there now
                    return function(*args, **kwargs)
                key = tuple(each if isinstance(each, (int, float, str)) else id(each) for each in values)
                if key not in graphs:
                    if len(graphs) == 4:
                        del graphs[next(iter(graphs))]
                    graphs[key] = tf.function(functionOPTIONS), values  # the values are kept so that no id is reused
                graph = graphs[key][0]
                return (graph if graph.experimental_get_tracing_count() < 20 else function)(*args, **kwargs)

            return call

        return decorate
    ''',
)
FEW_TRACES = Guard(
    "few_traces",
    '''
    def NAME(function):
        """Like `tf.function`, but back to eager if the shapes keep changing, since each one needs a graph."""
        graph = tf.function(function)

        def call(*args, **kwargs):
            return (graph if graph.experimental_get_tracing_count() < 20 else function)(*args, **kwargs)

        return call
    ''',
)
GRAPH_OF = Guard(
    "graph_of",
    '''
    @functools.lru_cache(maxsize=32)
    def NAME(model):
        """Return a `tf.function` of the model, and the same one each time."""
        return tf.function(modelOPTIONS)
    ''',
    imports=("functools",),
)
APPLY_IN_GRAPH = Guard(
    "apply_in_graph",
    '''
    def NAME(optimizer, pairs, graphs={}):
        """Call `apply_gradients` in a `tf.function`, with a graph for each optimizer and set of variables."""
        pairs = list(pairs)
        variables = [variable for _, variable in pairs]
        key = (id(optimizer), *((id(variable), gradient is None) for gradient, variable in pairs))

        def update(gradients):
            optimizer.apply_gradients(zip(gradients, variables))

        if key not in graphs:
            if len(graphs) == 16:
                del graphs[next(iter(graphs))]
            graphs[key] = tf.function(update, reduce_retracing=True)
        graphs[key]([gradient for gradient, _ in pairs])
    ''',
)
WITH_WORKERS = Guard(
    "with_workers",
    '''
    def NAME(batches, workers, use_multiprocessing=False):
        """Give workers to one PyDataset. Others of its class may have batches too large to make several at once."""
        batches.workers, batches.use_multiprocessing = workers, use_multiprocessing
        return batches
    ''',
)
SEVERAL_STEPS = Guard(
    "steps_per_execution",
    '''
    @contextlib.contextmanager
    def NAME(model, most, limits=()):
        """Run up to `most` steps in each call. Keras would run past a limit that their number does not divide."""

        def use(count):
            model.steps_per_execution = count
            model.train_function = model.test_function = model.predict_function = None

        use(max(n for n in range(1, most + 1) if all(limit % n == 0 for limit in limits if limit)))
        try:
            yield
        finally:
            use(1)
    ''',
    imports=("contextlib",),
)
AUTOTUNER_OFF = Guard(
    "autotuner_off",
    '''
    @contextlib.contextmanager
    def NAME():
        """Turn tf.data's autotuner off in the datasets that Keras makes. It can hold the job up when a pass ends."""
        options = tf.data.Options()
        options.autotune.enabled = False
        iterate = tf.data.Dataset.__iter__
        tf.data.Dataset.__iter__ = lambda data: iterate(data.with_options(options))
        try:
            yield
        finally:
            tf.data.Dataset.__iter__ = iterate
    ''',
    imports=("contextlib",),
)
QUICK_PREDICT = Guard(
    "quick_predict",
    '''
    def NAME(model, inputs, **options):
        """Skip the set-up of `predict` where the inputs are one batch."""
        first = inputs[0] if isinstance(inputs, (list, tuple)) else inputs
        is_plain = hasattr(first, "__array__") and set(options) <= {"verbose", "batch_size"}
        if is_plain and 0 < first.shape[0] <= (options.get("batch_size") or ROWS):
            return model.predict_on_batch(inputs)
        return model.predict(inputs, **options)
    ''',
)
PREDICT_IN_GRAPH = Guard(
    "METHOD_in_graph",
    '''
    def NAME(model, inputs, **options):
        """Run a small batch through a `tf.function`, without the set-up that Keras does for each call."""
        first = inputs[0] if isinstance(inputs, (list, tuple)) else inputs
        is_plain = hasattr(first, "__array__") and set(options) <= {"verbose", "batch_size"}
        if model.run_eagerly or not (is_plain and 0 < first.shape[0] <= (options.get("batch_size") or ROWS)):
            return model.METHOD(inputs, **options)
        model.make_predict_function()
        own = model.predict_function  # Keras replaces this when it is out of date, and the graph goes with it
        if not hasattr(own, "graph"):
            own.graph = tf.function(model.predict_step, reduce_retracing=True)
        return tf.nest.map_structure(lambda each: each.numpy(), own.graph((inputs,)))
    ''',
)
QUICK_FIT = Guard(
    "quick_fit",
    '''
    def NAME(model, x, y, **options):
        """Skip the set-up of `fit` where the data is one batch, and is gone through once."""
        first = x[0] if isinstance(x, (list, tuple)) else x
        is_plain = hasattr(first, "__array__") and options.get("epochs", 1) == 1
        has_average = getattr(model.optimizer, "use_ema", False)  # which `fit` copies to the weights when it ends
        if has_average or not (is_plain and 0 < first.shape[0] <= (options.get("batch_size") or 32)):
            return model.fit(x, y, **options)
        model.reset_metrics()
        logs = model.train_on_batch(x, y, sample_weight=options.get("sample_weight"), return_dict=True)
        return types.SimpleNamespace(history={name: [float(value)] for name, value in logs.items()})
    ''',
    imports=("types",),
)
COMPILE_ONCE = Guard(
    "compile_once",
    '''
    def NAME(model, optimizer, *args, last={}, **kwargs):
        """Skip `compile` if the model already has this optimizer object, these settings and these weights to train."""
        settings = args, kwargs, [id(each) for each in model.trainable_weights]
        if getattr(model, "optimizer", None) is optimizer and last.get(id(model)) == settings:
            model.reset_metrics()
        else:
            model.compile(optimizer, *args, **kwargs)
            last[id(model)] = settings
    ''',
)
LOAD_ONCE = Guard(
    "load_once",
    '''
    def NAME(load, path, loaded={}, **options):
        """Keep the last few models that were loaded, each for as long as its file stays the same."""
        if not os.path.isfile(path):
            return load(path, **options)
        with open(path, "rb") as file:
            key = hashlib.sha1(file.read()).digest(), repr(options)
        if key not in loaded:
            model = load(path, **options)
            if any(getattr(layer, "stateful", False) for layer in model._flatten_layers()):
                return model  # running it changes it
            if len(loaded) == 4:
                del loaded[next(iter(loaded))]
            loaded[key] = model
        return loaded[key]
    ''',
    imports=("hashlib", "os"),
)
AS_NUMPY = Guard(
    "as_numpy",
    '''
    def NAME(value):
        """Return an eager tensor's numbers, which Python goes through far faster. Anything else stays as it is."""
        is_eager = isinstance(value, tf.Tensor) and hasattr(value, "numpy")
        return value.numpy() if is_eager and value.dtype != tf.string else value
    ''',
)
CACHE_IF_SMALL = Guard(
    "cache_if_small",
    '''
    def NAME(data):
        """Cache a dataset only if its length and its first element show it to take under MEGABYTES MB."""
        if data.cardinality() <= 0:
            return data
        size = len(data) * sum(each.numpy().nbytes for each in tf.nest.flatten(next(iter(data))))
        return data.cache() if size < MEGABYTESe6 else data
    ''',
)
KEEPING_NAMES = Guard(
    "keeping_names",
    '''
    def NAME(data, change):
        """Return `change(data)`, with the names of the classes and files that Keras has noted on `data`."""
        changed = change(data)
        for name in ("class_names", "file_paths"):
            if hasattr(data, name):
                setattr(changed, name, getattr(data, name))
        return changed
    ''',
)

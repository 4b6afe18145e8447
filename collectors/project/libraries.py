"""What the calls of libraries do. Each is known by its full name, with the project's imports resolved."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Collection

from tfscope.collectors.project.values import DATA_NAME, GIVEN, PLAIN, SYMBOLIC, Kind, Value

_ALIASES = (
    (re.compile(r"^tensorflow\.(compat\.v[12]|python)(?=\.|$)"), "tensorflow"),
    (re.compile(r"^(tensorflow\.keras|tf_keras)(\.src)?(?=\.|$)"), "keras"),
    (re.compile(r"^tensorflow\.(?=(optimizers|metrics|initializers|losses)\.)"), "keras."),
)
DATASET = "tensorflow.data.Dataset()"
CONTAINERS = frozenset(
    {f"builtins.{name}" for name in ("list", "tuple", "dict", "set", "frozenset")}
    | {f"collections.{name}" for name in ("deque", "defaultdict", "OrderedDict", "Counter")}
)
MAPPINGS = frozenset({"builtins.dict", "collections.defaultdict", "collections.OrderedDict", "collections.Counter"})
_NUMERIC = frozenset({"numpy", "scipy", "pandas", "PIL", "cv2", "h5py", "skimage", "librosa", "imageio", "jax"})
_PLAIN_CALLS = re.compile(
    r"builtins\.(len|int|float|str|bool|abs|round|repr|isinstance|hasattr|any|all|sum|pow|format|print|ord|chr|id|callable|issubclass|slice)"
    r"|(math|time|os\.path)\.\w+|builtins\.str\.\w+|random\.(random|uniform|gauss|randint|randrange)"
)
# These are among those calls, but of tensors they give a tensor.
KEEPS_TENSORS = ("builtins.sum", "builtins.abs", "builtins.pow", "builtins.round")
PLAIN_ATTRIBUTES = frozenset({"ndim", "dtype", "size", "name", "__name__"})
# These can give the same memory under another shape or name.
_VIEWS = re.compile(
    r"reshape|ravel|view|squeeze|\w*transpose|\w*split|unstack|as\w*array|atleast_\dd|broadcast_\w+|expand_dims|require"
    r"|(swap|move|roll)ax[ei]s|permute_dims|flip\w*|rot90|diag(onal)?|real|imag|sliding_window_view|as_strided|nditer"
    r"|frombuffer|memoryview|to_numpy|masked_\w+|getfield|head|tail|get|items|iterrows|einsum|trim_zeros|matrix"
    r"|groupby|rolling|expanding|ewm|[A-Z]\w+"  # a class keeps the array that it is given
)
_VIEWING_MODULES = ("numpy.ma.", "numpy.rec.")
# What these return may be any object that can be reached from their arguments.
FINDS_ANYTHING = re.compile(
    r"functools\.reduce|operator\.(\w+getter|methodcaller|getitem)|weakref\..*|inspect\..*|gc\..*"
)
# What these return behaves as their first argument does.
WRAPPERS = re.compile(
    r"tensorflow\.function|functools\.(lru_cache|cache)|builtins\.(staticmethod|vars)|typing\.cast"
    r"|types\.MappingProxyType|tensorflow\.(custom_gradient|recompute_grad|autograph\.experimental\.do_not_convert)"
)
# What these return has the items of their arguments.
COPIES_ITEMS = re.compile(
    r"builtins\.(list|tuple|set|frozenset|dict|sorted|reversed|filter)|collections\.(?!namedtuple)\w+|tqdm\..*"
    r"|random\.(sample|choices)|copy\.(deep)?copy"
)
ITERATORS = re.compile(r"builtins\.(iter|map|generator)|itertools\..*")
PICKS_ITEM = re.compile(r"builtins\.(next|min|max)|random\.choice")
ADDS_ITEM = frozenset({"append", "appendleft", "add", "insert", "setdefault", "put"})
ADDS_ITEMS = frozenset({"extend", "extendleft", "update"})
CHANGES_ITEMS = ADDS_ITEM | ADDS_ITEMS | {"pop", "popleft", "popitem", "remove", "discard", "clear", "sort", "reverse"}
CHANGES_ITEMS |= {"rotate", "fill", "itemset"}
# These take a tree of containers apart, or put one together.
_TREES = re.compile(r"(tensorflow\.nest|keras\.tree|jax\.tree(_util)?)\.\w*(flatten|leaves|pack_sequence)\w*")
# What these give holds only what it was made with, and changes only as a container or a namespace does.
_PLAIN_DATA = frozenset(
    {"argparse", "json", "yaml", "tomllib", "toml", "types", "pathlib", "os", "re", "glob", "datetime"}
    | {"string", "fractions", "decimal", "enum", "typing", "dataclasses", "copy", "operator", "random", "sys"}
)
# TensorFlow's objects that keep state in Python.
_STATE_IN_PYTHON = ("tensorflow.train.CheckpointManager", "tensorflow.train.ExponentialMovingAverage")
_READS_OBJECT = re.compile(
    r"(get|is|has|predict|decision|score|convert|num|find)(_\w+|[a-z]*)|(inverse_)?transform|(batch_)?(en|de)code\w*"
    r"|tokenize|keys|values|items|copy|count|index|format|save(_pretrained)|to_(dict|list|json|numpy|str\w*)"
)
# These objects change by themselves, as other threads and processes go on or as Python frees memory.
_LIVE = ("threading", "multiprocessing", "concurrent", "subprocess", "queue", "asyncio", "weakref", "mmap", "tqdm")
_SAYS_NOTHING_OF_STATE = re.compile(r"is_set|value|acquire|release|submit|close|join|result|i?(star)?map\w*")
_BUFFERS = ("multiprocessing.", "mmap.", "ctypes.", "array.", "builtins.bytearray")
# Any other method of a container is taken to change it.
_READS_CONTAINER = re.compile(
    r"get|keys|values|items|copy|count|index|most_common|elements|total|fromkeys|maxlen|union|is(disjoint|subset|superset)"
    r"|intersection|(symmetric_)?difference|__(getitem|contains|len|iter)__"
)
# These show a dict's items as they are whenever they are looked at.
DICT_VIEWS = ("keys", "values", "items")
# These change their first argument.
CHANGES_ARGUMENT = re.compile(
    r"(numpy\.)?random\..*shuffle|numpy\.(copyto|put|place|putmask|fill_diagonal|put_along_axis|\w+\.at)"
    r"|heapq\.heap\w+|bisect\.insort\w*|builtins\.(next|delattr)|operator\.(setitem|delitem|i\w+)|.*\.(read|recv_)into"
    r"|(builtins|collections)\.(list|dict|set|deque|OrderedDict)\.(?!fromkeys|get$|keys|values|items|copy)\w+"
    r"|cv2\.(rectangle|circle|line|putText|ellipse|polylines|(fill|draw)\w+)"
)
# The methods by which an object of any other library is taken to change.
_CHANGES_OBJECT = re.compile(
    r"(partial_)?fit\w*|(set|add|update|load|read)_\w+|reset|step|seed|read(lines?)?|seek|write|next|__next__|send"
    r"|execute(many|script)?|commit|set([A-Z]\w*)?|(remove|delete|pop|push|insert|register|parse)_\w+|push|incr\w*"
)
_CHANGES_ARRAY = ("pop", "fill", "itemset", "put", "sort", "insert", "update")
_CHANGES_NOTHING = re.compile(
    r"save|write|^to|show|seed|set_?(state|print|err|shape)|assert|dump|close|flush|info|assign|scatter|print|log|sleep"
    r"|acquire|release|wait|join|mkdir|^get|__init__"
)
_ONLY_REPORT = ("logging", "warnings", "matplotlib", "tqdm", "wandb", "mlflow", "threading", "absl")
_KEEPS_SETTINGS = re.compile(
    r"(get|save|load|reset|assign|scatter|apply|compute|finalize_variable|on|make|to)(_\w+)?|\w+_(on_batch|step)|set_weights|build"
    r"|summary|update_state|result|numpy|minimize|export|call|__\w+__|add_(loss|metric|update|weight)|count_params"
    r"|\w+_sync"
)
# These change how a Keras object computes, and not only its variables.
RESTRUCTURES = frozenset({"add", "pop", "adapt", "enable_lora", "quantize", "set_vocabulary", "fit_on_texts"})
KERAS_LOOPS = frozenset({"fit", "evaluate", "predict"})
KERAS_RUNS = KERAS_LOOPS | {"train_on_batch", "test_on_batch", "predict_on_batch", "fit_generator"}
_GIVES_LAYER = ("get_layer", "flow", "flow_from_directory", "flow_from_dataframe", "_flatten_layers")
_KERAS_DATA = re.compile(
    r"keras\.(ops|backend|random|datasets|activations|tree|preprocessing\.sequence)\..*"
    r"|keras\.(utils|preprocessing\.image)\.(to_categorical|pad_sequences|\w*_img|img_to_array|normalize|get_file)"
    r"|.*\.(preprocess_input|numpy|result|add_weight|get_weights|count_params)"
)
_KERAS_DATASETS = re.compile(r"keras\..*dataset_from_\w+|tensorflow_datasets\.load")
_GENERATORS = re.compile(r"numpy\.random\.(default_rng|RandomState|Generator)|random\.(System)?Random")
_DRAWS = re.compile(
    r"(numpy\.random|random|secrets|uuid|albumentations|imgaug|audiomentations)\..*|os\.urandom|.*\.rvs"
    r"|sklearn\.(model_selection\.train_test_split|datasets\.make_\w+)|builtins\.data\(\)\.random"
    r"|sklearn\.utils\.(shuffle|resample)|builtins\.data\(\)\.sample|skimage\.util\.random_noise|torch\.rand\w*"
    r"|torchvision\.transforms\..*|keras\.preprocessing\.image\.(random_\w+|ImageDataGenerator\(\).*)"
)
_GRAPH_DRAWS = re.compile(
    r"tensorflow\.(random\.(?!stateless|set_seed).*|random_\w+|image\.(random_\w+|sample_distorted\w+)|nn\.dropout)"
    r"|keras\.(random\..*|backend\.random_\w+|layers\.(Rand\w+|\w*Dropout\w*|Gaussian\w+|AugMix|MixUp|CutMix)\(\))"
)
# What these give depends on when they are called.
CLOCKS = re.compile(
    r"time\.(?!sleep|strptime|mktime)\w+|timeit\.\w+|datetime\..*(now|today)|(psutil|resource|socket|requests)\..*"
    r"|os\.(getloadavg|times)|shutil\.disk_usage|urllib\.request\.urlopen|builtins\.input"
)
# These call the function that they are given before they return, and never afterwards.
CALLS_AT_ONCE = re.compile(
    r"builtins\.(sorted|min|max)|functools\.reduce|numpy\.(?!vectorize|frompyfunc).*|builtins\.data\(\)\.\w+"
    r"|(multiprocessing|concurrent)\..*\.(map|starmap)|tensorflow\.(?!py_func|numpy_function|.*from_generator).*"
)
# These call it whenever their next item is asked for.
LAZY = ("builtins.map", "builtins.filter")
# These call the job's main function, once.
RUNNERS = re.compile(r"(absl|tensorflow)\.app\.run|fire\.Fire|typer\.run|asyncio\.run")
# A class with only such bases has no method that a library calls.
PLAIN_BASES = re.compile(r"(builtins|abc|typing|enum|collections)\..*")
# The methods through which a Keras layer, loss, metric, schedule or model takes part in a step.
STEP_METHODS = frozenset(
    {"call", "__call__", "train_step", "test_step", "predict_step", "compute_loss", "compute_metrics", "compute_mask"}
    | {"update_state", "result", "update_step", "apply_gradients", "metrics"}
)
CONSTRUCTORS = frozenset({"__init__", "__post_init__", "__new__", "build"})


def canonical(name: str) -> str:
    """Return one name for what TensorFlow and Keras offer under several."""
    for pattern, replacement in _ALIASES:
        name = pattern.sub(replacement, name)
    return name


def result_of(function: Value, call: ast.AST) -> Value:
    """Return what a call of a library's function, class or object gives."""
    name = function.name
    if _PLAIN_CALLS.fullmatch(name):
        return PLAIN
    if name.startswith("tensorflow.data.") or _KERAS_DATASETS.fullmatch(name):
        is_dataset = function.last not in ("Options", "cardinality", "reduce")
        return Value(Kind.LIBRARY, DATASET if is_dataset else DATA_NAME, call)
    if name == "keras.activations.get":  # all of which are alike
        return Value(Kind.LIBRARY, "keras.activations.linear")
    if _gives_data(function):
        is_tensor = name.startswith(("tensorflow.", "keras.ops.", "keras.backend.", "keras.random."))
        is_tensor = (is_tensor and function.last != "numpy") or function.last in ("add_weight", "result")
        return GIVEN if is_tensor else Value(Kind.LIBRARY, DATA_NAME, call)
    if function.package == "keras" and function.last == "Input":
        return SYMBOLIC
    if is_keras(function) and not function.is_part:
        return GIVEN
    if is_keras(function) and function.last not in _GIVES_LAYER:
        return GIVEN
    if function.origin:
        return Value(Kind.LIBRARY, f"{function.package}.result()", call)
    return Value(Kind.LIBRARY, f"{name}()", call)


def _gives_data(function: Value) -> bool:
    if _GENERATORS.fullmatch(function.name):
        return False
    if function.package == "keras":
        return function.last in KERAS_RUNS or bool(_KERAS_DATA.fullmatch(function.name))
    if function.package == "tensorflow":
        return not function.last[:1].isupper()
    return function.package in _NUMERIC or is_data(function) or function.package == "random"


def may_give_view(function: Value, keywords: Collection[str | None]) -> bool:
    is_numeric = is_data(function) or function.package in _NUMERIC or function.name == "builtins.memoryview"
    is_listed = _VIEWS.fullmatch(function.last) or function.name.startswith(_VIEWING_MODULES)
    is_other_object = _GENERATORS.fullmatch(function.name) or function.name.startswith(("numpy.random.", "h5py."))
    return is_numeric and bool((is_listed and not is_other_object) or "copy" in keywords or "out" in keywords)


def may_change_arguments(function: Value) -> bool:
    """Tell whether a call whose result is not used may be there to change an array or a container that it is given."""
    is_numeric = function.package in ("numpy", "scipy", "cv2", "pandas")
    is_other = is_foreign(function) and function.package not in _ONLY_REPORT and function.last not in CHANGES_ITEMS
    return (is_numeric or is_other) and not _CHANGES_NOTHING.search(function.last)


def may_change_settings(method: Value) -> bool:
    """Tell whether a method of a Keras object may change more than its variables."""
    return not _KEEPS_SETTINGS.fullmatch(method.last)


def only_looks(function: Value) -> bool:
    """Tell whether it neither calls nor keeps what it is given, as `isinstance` does not."""
    return bool(_PLAIN_CALLS.fullmatch(function.name)) or function.name.startswith("numpy.is")


def needs_arrays(function: Value) -> bool:
    """Tell whether it is a function that cannot take a graph's tensors."""
    return function.package in (*_NUMERIC, "math") and not function.origin


def is_size_of_space(owner: Value, attribute: str) -> bool:
    """Tell whether it is such as `env.action_space.n`, which no step or reset of the environment changes."""
    return owner.name.endswith("_space") and attribute in ("n", "high", "low")


def is_data(value: Value) -> bool:
    """Tell whether it is an array, a tensor or the like, or an attribute of one."""
    return value.name.startswith(DATA_NAME)


def is_container(value: Value) -> bool:
    return value.origin in CONTAINERS and not value.is_part


def is_iterator(value: Value) -> bool:
    return bool(ITERATORS.fullmatch(value.origin)) and not value.is_part


def passes_iterator_on(function: Value) -> bool:
    is_wrapper = function.name in ("builtins.zip", "builtins.enumerate", *LAZY) or function.package == "tqdm"
    return is_wrapper or bool(ITERATORS.fullmatch(function.name)) or function.last in (*ADDS_ITEM, *KERAS_LOOPS)


def is_keras(value: Value) -> bool:
    """Tell whether it is an object of Keras's, or a part of one."""
    return value.package == "keras" and bool(value.origin)


def is_foreign(value: Value) -> bool:
    """Tell whether it belongs to a library about which nothing is known."""
    known = ("builtins", "keras", "math", "functools", "itertools", "contextlib", *_NUMERIC)
    is_known = value.package in known or value.package.startswith("tensorflow") or value.origin in CONTAINERS
    return value.kind is Kind.LIBRARY and not is_known


def may_run_ops(function: Value) -> bool:
    """Tell whether it belongs to an unknown library, which may be built on TensorFlow."""
    return is_foreign(function) and function.package not in (*sys.stdlib_module_names, *_ONLY_REPORT)


def changes_its_object(method: Value, is_statement: bool) -> bool:
    if is_statement and method.package not in _ONLY_REPORT and not _CHANGES_NOTHING.search(method.last):
        return True
    takes_from_queue = method.package in ("queue", "multiprocessing") and method.last.startswith("get")
    is_listed = method.last in CHANGES_ITEMS or takes_from_queue or _CHANGES_OBJECT.fullmatch(method.last)
    return bool(is_listed) and (method.last in _CHANGES_ARRAY or not is_data(method))


def is_opaque(value: Value) -> bool:
    """Tell whether it is an object, or a part of one, that may keep any state in Python."""
    is_of_library = is_foreign(value) and value.package not in (*_PLAIN_DATA, *_ONLY_REPORT)
    is_plain = is_generator(value) or value.package == "collections"
    return bool(value.origin) and (is_of_library or value.origin in _STATE_IN_PYTHON) and not is_plain


def only_reads_objects(function: Value) -> bool:
    """Tell whether a call is known to leave its own object, and those that it is given, as they were."""
    is_known = not function.origin and (function.package in ("builtins", "copy", "keras", *_NUMERIC, *_ONLY_REPORT))
    is_getter = _READS_OBJECT.fullmatch(function.last) or function.name in ("pickle.dump", "joblib.dump")
    return (is_known and function.last != "next") or bool(is_getter) or is_container(function.receiver)


def changes_by_itself(owner: Value, attribute: str) -> bool:
    """Tell whether the attribute shows such as whether a thread has ended, or how far a progress bar has got."""
    is_live = bool(owner.origin) and owner.package in _LIVE and not _SAYS_NOTHING_OF_STATE.fullmatch(attribute)
    return is_live or (owner.name, attribute) == ("sys", "modules")


def is_buffer(value: Value) -> bool:
    """Tell whether an array that is made on it shares its memory."""
    return bool(value.origin) and value.name.startswith(_BUFFERS)


def walks_tree(function: Value) -> bool:
    return bool(_TREES.fullmatch(function.name))


def changes_container(method: str) -> bool:
    return not _READS_CONTAINER.fullmatch(method)


def has_settings(value: Value) -> bool:
    """Tell whether it belongs to an installed library about which nothing is known, not even what state it keeps."""
    return is_foreign(value) and value.package not in sys.stdlib_module_names and value.package not in _ONLY_REPORT


def is_generator(value: Value) -> bool:
    """Tell whether it is a generator of random numbers, or a method of one."""
    return bool(_GENERATORS.fullmatch(value.origin))


def draws_in_python(function: Value) -> bool:
    """Making a generator or seeding one is no draw."""
    is_setup = _GENERATORS.fullmatch(function.name) or function.last in ("seed", "SeedSequence", "PCG64", "Philox")
    return bool(_DRAWS.fullmatch(function.name)) and not is_setup


def draws_in_graph(function: Value) -> bool:
    """Such a draw gives new numbers in each run of a graph, as it does eagerly."""
    return bool(_GRAPH_DRAWS.fullmatch(function.name))

"""Whose code a file is: the user's, the standard library's, TensorFlow's, or a numeric library's.

The probe and the analysis share it: `tfscope/recording/ownership.py` is a link to this file.
"""

from __future__ import annotations

import re
import sys
from functools import lru_cache

STDLIB, FRAMEWORK, PROBE = "stdlib", "tensorflow", "tfscope"

FRAMEWORK_PACKAGES = frozenset(
    {"tensorflow", "tensorflow_core", "tensorflow_estimator", "keras", "tf_keras", "tensorboard", "horovod"}
    | {"optree", "tree", "absl", "google", "wrapt", "six", "gast", "astunparse", "ml_dtypes", "namex"}
    | {"tensorflow_addons", "tensorflow_probability", "tensorflow_hub", "tensorflow_text", "tensorflow_datasets"}
)
NUMERIC_PACKAGES = frozenset(
    {"numpy", "scipy", "pandas", "sklearn", "skimage", "PIL", "cv2", "numba", "h5py", "pyarrow", "polars"}
    | {"matplotlib", "librosa", "albumentations", "imgaug", "imageio", "joblib", "torch", "jax", "tqdm"}
)
# py-spy drops `site-packages` from its paths, so there only a name shows that a package is not the user's.
WELL_KNOWN_PACKAGES = frozenset(
    {"lightning", "pytorch_lightning", "lightning_fabric", "lightning_utilities", "torchvision", "torchaudio"}
    | {"torchmetrics", "timm", "transformers", "tokenizers", "accelerate", "huggingface_hub", "diffusers", "peft"}
    | {"deepspeed", "triton", "jaxlib", "flax", "optax", "orbax", "tf_agents", "stable_baselines3", "gym"}
    | {"gymnasium", "pygame", "ray", "optuna", "optuna_integration", "keras_tuner", "keras_cv", "keras_hub"}
    | {"wandb", "mlflow", "hydra", "omegaconf", "gin", "click", "typer", "fire", "yaml", "pydantic", "sympy"}
    | {"mpmath", "networkx", "nltk", "spacy", "gensim", "xgboost", "lightgbm", "dask", "distributed", "xarray"}
    | {"zarr", "seaborn", "plotly", "soundfile", "nibabel", "pydicom", "rasterio", "shapely", "requests"}
    | {"urllib3", "aiohttp", "httpx", "grpc", "boto3", "botocore", "fsspec", "gcsfs", "s3fs", "psutil", "dill"}
    | {"cloudpickle", "pkg_resources", "setuptools", "typing_extensions", "pytest", "_pytest", "pluggy"}
)
# What runs a notebook or a debugger is no more the user's than `runpy` is.
RUNNER_PACKAGES = frozenset(
    {"IPython", "ipykernel", "ipykernel_launcher", "tornado", "traitlets", "zmq", "debugpy", "rich"}
)

_INSTALLED = re.compile(r".*/(?:site|dist)-packages/([^/]+?)(?:\.py$|/)")
_STDLIB = re.compile(r"/(?:lib(?:64)?/python\d[\d.]*t?|Lib)/|^<frozen ")
_STDLIB_NAMES = getattr(sys, "stdlib_module_names", ())
_DEBUGGER = re.compile(r"(?:^|/)(?:_?pydev\w*|debugpy|ptvsd|ipdb|pudb|ipykernel_launcher|tfscope/magic)(?:/|\.pyx?$)")
_PROBE = re.compile(
    r"/collectors/(?:probe|trial)/|[/<]tfscope[^/]*/probe/|/tfscope/(?:live/inside|notebook|isolation)\.py$"
)


@lru_cache(maxsize=65536)
def library_of(file: str, own: tuple[str, ...] = ()) -> str | None:
    """The library that `file` belongs to, or None for the user's own code.

    `own` names packages that count as the user's whatever they are. Once it is given, other installed packages do not.
    """
    path = file.replace("\\", "/")
    if _PROBE.search(path):
        return PROBE
    installed = _INSTALLED.match(path)
    if installed and not _DEBUGGER.search(path):
        package = installed[1]
        return None if package in own else _known(package) or (package if own else None)
    if _STDLIB.search(path) or _DEBUGGER.search(path):
        return STDLIB
    if path.startswith("<__array_function__"):
        return "numpy"
    if path.startswith(("/", "<")) or ":" in path:
        return None
    # py-spy shortens paths to what follows the sys.path entry.
    package = re.sub(r"\.py$", "", path.partition("/")[0])
    if package in own:
        return None
    if package in WELL_KNOWN_PACKAGES and ("/" in path or package == "typing_extensions"):
        return package
    return STDLIB if package in _STDLIB_NAMES else _known(package) if "/" in path else None


def is_users(file: str) -> bool:
    """For a code object's own file name, which unlike one from py-spy is never shortened."""
    return library_of(file if file.startswith(("/", "<")) else f"./{file}") is None


def is_installed(file: str) -> bool:
    return bool(_INSTALLED.match(file.replace("\\", "/")))


def _known(package: str) -> str | None:
    if package in FRAMEWORK_PACKAGES:
        return FRAMEWORK
    if package in RUNNER_PACKAGES:
        return STDLIB
    return package if package in NUMERIC_PACKAGES else None

"""Let a job that has no overlays read back what it has written, by sending the paths that it names to its Layer.

The kernel does the denying. A call that is missing here can do no harm, but it may not find a file that the job made.
"""

from __future__ import annotations

import os
import threading
from functools import partial
from importlib.machinery import SourceFileLoader
from typing import Any, Callable

from .layer import Layer
from .wrapping import Imports, argument, wrapped

_TF = "tensorflow.python."
_FILES = (_TF + "lib.io._pywrap_file_io", _TF + "_pywrap_file_io")
_CHECKPOINTS = (_TF + "checkpoint.checkpoint", _TF + "training.tracking.util")
# What takes a path: its modules, its names, and each such argument as `position:keyword:use`.
_PATHS = (
    (("builtins", "io"), "open", "0:file:mode"),
    (("os",), "open", "0:path:flags"),
    (("os",), "stat lstat listdir scandir access statvfs pathconf readlink getxattr listxattr", "0:path:read"),
    (("os",), "chdir", "0:path:enter"),
    (("os",), "chmod chown utime truncate setxattr removexattr", "0:path:write"),
    (("os",), "rmdir lchown", "0:path:move"),
    (("os",), "mkdir mkfifo mknod remove unlink", "0:path:remove"),
    (("os",), "rename replace link", "0:src:move 1:dst:remove"),
    (("os",), "symlink", "1:dst:remove"),
    (("shutil",), "rmtree", "0:path:write"),
    (("pyarrow",), "memory_map", "0:path:mode"),
    (("cv2",), "imread", "0:filename:read"),
    (("h5py._hl.files",), "File.__init__", "1:name:mode"),
    (("sqlite3",), "connect", "0:database:write"),
    (("cv2",), "imwrite", "0:filename:replace"),
    (_FILES, "FileExists IsDirectory Stat GetChildren GetMatchingFiles BufferedInputStream", "0:_:read"),
    (_FILES, "CreateDir RecursivelyCreateDir WritableFile DeleteRecursively", "0:_:write"),
    (_FILES, "DeleteFile", "0:_:remove"),
    (_FILES, "RenameFile", "0:_:move 1:_:remove"),
    (_FILES, "CopyFile", "0:_:read 1:_:replace"),
    (_CHECKPOINTS, "TrackableSaver.save", "1:file_prefix:checkpoint"),
    (_CHECKPOINTS, "TrackableSaver.restore", "1:save_path:read"),
    ((_TF + "training.saver",), "Saver.save", "2:save_path:checkpoint"),
    ((_TF + "saved_model.save",), "save_and_return_nodes", "1:export_dir:write"),
    ((_TF + "ops.summary_ops_v2",), "create_file_writer_v2 create_file_writer", "0:logdir:write"),
    ((_TF + "summary.writer.event_file_writer",), "EventFileWriter.__init__", "1:logdir:write"),
    ((_TF + "lib.io.tf_record",), "TFRecordWriter.__init__", "1:path:replace"),
    ((_TF + "data.ops.dataset_ops",), "DatasetV2.cache", "1:filename:remove"),
)
_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


def confine(imports: Imports, settings: dict[str, Any]) -> None:
    """Where the sandbox has no overlays, send the paths that the job names to its Layer."""
    root, patched = settings["layer"], settings["patched"]
    if root is None:
        return
    diversion = _Diversion(Layer(root, settings["largest_copy_bytes"]), settings["writable"], settings["supervised"])
    for modules, names, paths in _PATHS:
        for name in names.split():
            imports.wrap(modules, name, partial(diversion.call, [each.split(":") for each in paths.split()]))
    imports.wrap(("subprocess",), "Popen.__init__", diversion.start_program)
    imports.wrap(("_posixshmem",), "shm_open", _open_shared_memory)
    imports.wrap(("_posixshmem",), "shm_unlink", _unlink_shared_memory)
    _keep_os_support_sets()

    basenames = set(map(os.path.basename, patched))

    def load(original: Any, loader: Any, name: str) -> Any:
        named = os.path.basename(loader.path) in basenames
        real = os.path.realpath(diversion.layer.real(os.path.realpath(loader.path))) if named else ""
        if real not in patched:
            return original(loader, name)
        return loader.source_to_code(loader.get_data(root + real), root + real)

    SourceFileLoader.get_code = wrapped(SourceFileLoader.get_code, load)  # type: ignore[method-assign]


def _open_shared_memory(_: Any, path: str, flags: int, mode: int = 0o777) -> int:
    """In the Layer, two copies can each make a block of the same name."""
    return os.open("/dev/shm/" + path.lstrip("/"), flags, mode)


def _unlink_shared_memory(_: Any, path: str) -> None:
    os.unlink("/dev/shm/" + path.lstrip("/"))


def _keep_os_support_sets() -> None:
    """`shutil` and others ask these sets what a function of `os` can do."""
    for functions in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        functions |= {getattr(os, each.__name__) for each in functions}


class _Diversion:
    def __init__(self, layer: Layer, writable: str, supervised: bool) -> None:
        self.layer, self._busy, self._writable = layer, threading.local(), writable
        self._uses: dict[str, Callable[[str], str]] = {
            "read": layer.for_reading,
            "enter": layer.inside,
            "write": layer.for_writing,
            "move": partial(layer.for_writing, follow=False),
            "replace": layer.for_replacing,
            "checkpoint": layer.for_checkpoint,
            "remove": layer.for_removing,
        }
        if supervised:  # the supervisor copies what is about to change, at the system call
            self._uses.update(dict.fromkeys(self._uses.keys() - {"read"}, layer.inside))

    def start_program(self, original: Any, popen: Any, args: Any, *rest: Any, **options: Any) -> Any:
        """Another program finds what the job has written only by its path in the Layer."""
        if isinstance(args, (list, tuple)):
            args = [self._for_program(word) for word in args]
        if options.get("cwd"):
            options["cwd"] = self._diverted(options["cwd"], "enter")
        return original(popen, args, *rest, **options)

    def _for_program(self, word: Any) -> Any:
        if not isinstance(word, (str, os.PathLike)) or not os.path.isabs(word):
            return word
        inner = self._diverted(word, "read")
        top = "/" + os.fsdecode(word).split("/")[1]
        return inner if inner is not word and os.path.isdir(top) else word

    def call(self, paths: list[list[str]], original: Any, *args: Any, **kwargs: Any) -> Any:
        if vars(self._busy) or any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items()):
            return original(*args, **kwargs)
        given = list(args)
        self._busy.now = True
        try:
            for place, name, use in paths:
                position = int(place)
                use = _use(use, argument(args, kwargs, position + 1, use))
                if len(given) > position:
                    given[position] = self._diverted(given[position], use)
                elif name in kwargs:
                    kwargs[name] = self._diverted(kwargs[name], use)
        finally:
            del self._busy.now
        return original(*given, **kwargs)

    def _diverted(self, path: Any, use: str) -> Any:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return path
        text = os.fsdecode(path)
        if not text or "\0" in text or ":" in text.partition("/")[0] or self._is_left_alone(self.layer.real(text)):
            return path
        diverted = self._uses[use](text)
        if diverted == text or diverted == os.path.abspath(text):
            return path
        diverted += "/" * text.endswith("/")
        return os.fsencode(diverted) if isinstance(path, bytes) else diverted

    def _is_left_alone(self, real: str) -> bool:
        real += "/"
        if real.startswith(self._writable + "/"):
            return True
        return real.startswith(("/dev/", "/proc/", "/sys/")) and not real.startswith("/dev/shm/")


def _use(use: str, how: Any) -> str:
    if use == "flags":
        return "write" if how & _CHANGING else "read"
    if use != "mode":
        return use
    if how in ("w", "wb", "wt", "w+", "w+b", "wb+"):
        return "replace"
    return "write" if set(how or "") & set("wax+") else "read"

"""Find the calls that read and write files, and tell whether two of them can mean the same file."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

from tfscope.collectors.project.constants import ANYTHING, patterns
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.libraries import is_foreign
from tfscope.collectors.project.scopes import argument_of, last_name
from tfscope.collectors.project.values import Value

_OPENS = re.compile(
    r"(builtins|io|gzip|bz2|lzma|codecs|tarfile)\.open|h5py\.File|zipfile\.ZipFile|tensorflow\.(io\.)?gfile\.GFile"
    r"|numpy\.(memmap|lib\.format\.open_memmap)|(shelve|dbm)\.open|sqlite3\.connect"
)
_OPENS_WRITER = re.compile(r"(builtins|io|gzip|codecs|pathlib\..*)\.open|tensorflow\.io\.(TFRecordWriter|gfile\.GFile)")
_NAMES_PATH = re.compile(r"(os\.path|pathlib|logging|re|warnings)\..*|os\.(fspath|makedirs|mkdir)")
_OPEN_FOR_UPDATE = ("numpy", "shelve", "dbm", "sqlite3")
_WRITES_FIRST = re.compile(
    r"numpy\.save\w*|tensorflow\.io\.(write_file|TFRecordWriter)|(cv2|imageio|tifffile|skimage)\..*im(write|save)"
    r"|os\.(remove|unlink|truncate)|shutil\.rmtree|tensorflow\.io\.gfile\.(remove|rmtree)|keras\..*\.save_img"
    r"|builtins\.data\(\)\.(save|tofile|to_(csv|parquet|pickle|json|hdf|feather|excel|xml))"
    r"|(scipy|soundfile)\..*(savemat|write)"
    r"|matplotlib\..*(savefig|imsave)|tensorflow\.data\..*\.save|keras\.callbacks\.CSVLogger"
    r"|keras\..*\.save(_weights)?"
)
_WRITES_SECOND = re.compile(
    r"os\.(rename|replace|symlink|link)|shutil\.(copy\w*|move|unpack_archive)|tensorflow\.io\.gfile\.(copy|rename)"
    r"|joblib\.dump|urllib\.request\.urlretrieve"
)
_WRITES_ITSELF = ("write_text", "write_bytes", "unlink", "symlink_to", "hardlink_to", "touch")
_RUNS_PROGRAM = re.compile(r"os\.(system|popen|chdir)|subprocess\.\w+")
_READS_FIRST = re.compile(
    r"numpy\.(load\w*|genfromtxt|fromfile)|pandas\.read_\w+|PIL\.Image\.open|keras\..*\.load_img|tensorflow\.io\.read_file"
    r"|(cv2|imageio|tifffile|skimage|matplotlib)\..*imread|(librosa|joblib|nibabel|soundfile|scipy)\..*(load\w*|read)"
    r"|os\.(listdir|scandir|walk|stat|access)|os\.path\.(exists|is(file|dir)|get([amc]time|size))|glob\.i?glob"
    r"|tensorflow\.io\.gfile\.(exists|glob|listdir)|tensorflow\.data\.(TextLine|TFRecord|FixedLengthRecord)Dataset"
    r"|tensorflow\.data\.Dataset\.list_files|keras\..*\.load_(model|weights)"
)
_READS_ITSELF = ("read_text", "read_bytes", "iterdir", "glob", "rglob", "exists", "is_file", "is_dir", "stat")


def _path_and_mode(call: ast.Call, function: Value) -> tuple[ast.AST, ast.expr | None] | None:
    if function.name == "numpy.load" and (mode := argument_of(call, 1, "mmap_mode")):
        return _argument(call, 0), mode
    if _OPENS.fullmatch(function.name):
        if function.package in _OPEN_FOR_UPDATE:
            return _argument(call, 0), argument_of(call, 2 if function.last == "memmap" else 1, "mode") or call
        unseen = next((each.value for each in call.keywords if each.arg is None), None)
        return _argument(call, 0), argument_of(call, 1, "mode") or unseen
    if function.last == "open" and function.is_part and isinstance(call.func, ast.Attribute):
        return call.func.value, argument_of(call, 0, "mode")
    return None


def _argument(call: ast.Call, position: int) -> ast.AST:
    """Return the call itself, which spells out no path, if the argument is not there."""
    given = [*call.args, *(each.value for each in call.keywords)]
    return given[position] if position < len(given) else call


def _only_reads(mode: ast.expr | None) -> bool:
    return mode is None or (isinstance(mode, ast.Constant) and not set(str(mode.value)) & set("wax+"))


def written_path(call: ast.Call, function: Value) -> ast.AST | None:
    """Return the expression for the file that the call writes, if it writes one."""
    if opened := _path_and_mode(call, function):
        return None if _only_reads(opened[1]) else opened[0]
    if function.last in _WRITES_ITSELF and isinstance(call.func, ast.Attribute):
        return call.func.value
    # `str.replace` takes two arguments, and `DataFrame.rename` is given names.
    moves = function.is_part and function.last in ("rename", "replace") and len(call.args) == 1 and not call.keywords
    if _WRITES_FIRST.fullmatch(function.name) or moves or function.last == "extractall":
        return _argument(call, 0)
    if _WRITES_SECOND.fullmatch(function.name):
        return _argument(call, 1)
    return call if _RUNS_PROGRAM.fullmatch(function.name) else None


def read_path(call: ast.Call, function: Value) -> ast.AST | None:
    """Return the expression for the file that the call reads, if it reads one."""
    if opened := _path_and_mode(call, function):
        return opened[0] if _only_reads(opened[1]) else None
    if function.last in _READS_ITSELF and function.is_part and isinstance(call.func, ast.Attribute):
        return call.func.value
    return _argument(call, 0) if _READS_FIRST.fullmatch(function.name) else None


def opened_path(call: ast.Call, function: Value) -> ast.AST | None:
    """Return the expression for the file, if the call gives an object that reads it as it is used."""
    opened = _path_and_mode(call, function)
    return opened[0] if opened else None


def writes(heap: Heap) -> Iterator[tuple[ast.AST, set[str]]]:
    """Yield each place in the project that writes to a file, with the forms of that file's path."""
    for call in heap.calls():
        paths = filter(None, (written_path(call, function) for function in heap.called(call)))
        if forms := {form for path in paths for form in patterns(heap, path)}:
            yield call, forms
            yield from ((store.node, forms) for store in heap.stores if store.owner.node is call)
            if any(_OPENS_WRITER.fullmatch(function.name) for function in heap.called(call)):
                yield from ((use, forms) for use in _uses_of(heap, call))


def _uses_of(heap: Heap, opening: ast.Call) -> Iterator[ast.AST]:
    """Yield the calls that are given an open file or are made on it, or on what holds it, such as a CSV writer."""
    for call in heap.calls():
        used = (value for each in (call.func, *call.args) for value in heap.values[each])
        if last_name(call.func) != "close" and any(opening in heap.makers_within(each) for each in used if each.node):
            yield call


def paths_given_to_others(heap: Heap) -> Iterator[tuple[ast.AST, set[str]]]:
    """Yield each call of an unknown library, with the paths that it may be given. It may write to them."""
    for call in heap.calls():
        functions = [each for each in heap.called(call) if is_foreign(each) and not _NAMES_PATH.fullmatch(each.name)]
        if any(not read_path(call, each) and not written_path(call, each) for each in functions):
            arguments = (*call.args, *(each.value for each in call.keywords))
            yield call, {form for each in arguments for form in patterns(heap, each)}


def may_be_same(written: str, read: str) -> bool:
    """Either may have `*` in it, may be relative, and may be a folder."""
    written, read = (re.sub(r"^(\.{1,2}/|~/)+|/+$", "", each) or ANYTHING for each in (written, read))
    if ANYTHING in written and ANYTHING in read:
        return _patterns_overlap(written, read)
    return _covers(written, read) or _covers(read, written)


def _covers(pattern: str, path: str) -> bool:
    pattern = pattern.replace("[", "[[]").lstrip("/")
    return fnmatchcase(f"/{path}/", f"*/{pattern}/*")


def _patterns_overlap(one: str, other: str) -> bool:
    ends = sorted((each.rpartition(ANYTHING)[2] for each in (one, other)), key=len)
    if all("." in each for each in ends) and not ends[1].endswith(ends[0]):
        return False
    starts = sorted((each.partition(ANYTHING)[0] for each in (one, other)), key=len)
    return starts[0] in starts[1]

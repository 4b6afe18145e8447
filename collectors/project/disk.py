"""Find the calls that read and write files, and tell whether two of them can mean the same file."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from tfscope.collectors.project.constants import ANYTHING, patterns
from tfscope.collectors.project.heap import Heap
from tfscope.collectors.project.libraries import has_settings, is_foreign
from tfscope.collectors.project.scopes import argument_of, last_name
from tfscope.collectors.project.values import Kind, Value

_OPENS = re.compile(
    r"(builtins|io|gzip|bz2|lzma|codecs|tarfile)\.open|h5py\.File|zipfile\.ZipFile|tensorflow\.(io\.)?gfile\.GFile"
    r"|numpy\.(memmap|lib\.format\.open_memmap)|(shelve|dbm)\.open|sqlite3\.connect|pandas\.(HDFStore|ExcelWriter)"
)
_OPENS_WRITER = re.compile(r"(builtins|io|gzip|codecs|pathlib\..*)\.open|tensorflow\.io\.(TFRecordWriter|gfile\.GFile)")
_NAMES_PATH = re.compile(r"(os\.path|pathlib|logging|re|warnings)\..*|os\.(fspath|makedirs|mkdir)")
_OPEN_FOR_UPDATE = ("numpy", "shelve", "dbm", "sqlite3", "pandas")
_WRITES_FIRST = re.compile(
    r"numpy\.save\w*|tensorflow\.io\.(write_file|TFRecordWriter)|(cv2|imageio|tifffile|skimage)\..*im(write|save)"
    r"|os\.(remove|unlink|truncate|rmdir|p?write)|shutil\.rmtree|tensorflow\.io\.gfile\.(remove|rmtree)|keras\..*\.save_img"
    r"|builtins\.data\(\)\.(save|tofile|dump|to_(csv|parquet|pickle|hdf|feather|excel|stata|orc))"
    r"|(scipy|soundfile)\..*(save\w*|write)|xml\..*\.write|tensorflow\.train\..*\.(save|write)"
    r"|matplotlib\..*(savefig|imsave)|tensorflow\.data\..*\.save|keras\.callbacks\.CSVLogger"
    r"|keras\..*\.(save(_weights)?|export)|keras\.callbacks\.(ModelCheckpoint|TensorBoard)"
    r"|logging\..*FileHandler"
)
# These give their text back unless they are given a file.
_MAY_WRITE_FIRST = re.compile(r"builtins\.data\(\)\.to_(json|xml|string|html|markdown|latex)")
# These add an ending of their own to the name.
_ADDS_ENDING = re.compile(r"(numpy|scipy)\..*save(z\w*|_npz|mat)?|tensorflow\.train\..*")
# These go on writing after the call has returned.
_GOES_ON_WRITING = re.compile(r"keras\.callbacks\..*|logging\..*|subprocess\.Popen|os\.(popen|spawn\w+|fork)")
# An installed library's functions are known only by their names.
_OTHER_WRITER = re.compile(r"(write|save|dump|export)\w*|to_\w+")
_OTHER_READER = re.compile(r"(read|load|open|parse)\w*")
_PATH_KEYWORDS = re.compile(r"f|fp|uri|name|dst|fname|(file|path|dir|log_?dir)\w*|\w*(file|path|dir)")
_WRITES_SECOND = re.compile(
    r"os\.(rename|replace|symlink|link)|shutil\.(copy\w*|move|unpack_archive)|tensorflow\.io\.gfile\.(copy|rename)"
    r"|tensorflow\.saved_model\.save|joblib\.dump|urllib\.request\.urlretrieve"
)
_WRITES_ITSELF = ("write_text", "write_bytes", "unlink", "symlink_to", "hardlink_to", "touch")
_RUNS_PROGRAM = re.compile(r"os\.(system|popen|chdir|spawn\w+)|builtins\.data\(\)\.to_sql|subprocess\.\w+")
_READS_FIRST = re.compile(
    r"numpy\.(load\w*|genfromtxt|fromfile)|pandas\.read_\w+|PIL\.Image\.open|keras\..*\.load_img|tensorflow\.io\.read_file"
    r"|(cv2|imageio|tifffile|skimage|matplotlib)\..*imread|(librosa|joblib|nibabel|soundfile|scipy)\..*(load\w*|read)"
    r"|os\.(listdir|scandir|walk|stat|access)|os\.path\.(exists|is(file|dir)|get([amc]time|size))|glob\.i?glob"
    r"|tensorflow\.io\.gfile\.(exists|glob|listdir|isdir|stat|walk)|tensorflow\.data\.(TextLine|TFRecord|FixedLengthRecord)Dataset"
    r"|tensorflow\.(train\.(latest_checkpoint|load_\w+)|saved_model\.load)"
    r"|tensorflow\.data\.Dataset\.list_files|keras\..*\.load_(model|weights)"
)
_READS_ITSELF = ("read_text", "read_bytes", "iterdir", "glob", "rglob", "exists", "is_file", "is_dir", "stat")


class Write(NamedTuple):
    node: ast.AST
    forms: set[str]
    """The forms of the file's path."""
    goes_on: bool = False
    """Whether it may write at any time afterwards."""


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
    if position < len(call.args):
        return call.args[position]
    named = [each.value for each in call.keywords if _PATH_KEYWORDS.fullmatch(each.arg or "")]
    return named[0] if len(named) == 1 else call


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
    if _MAY_WRITE_FIRST.fullmatch(function.name) or function.name == "logging.basicConfig":
        return None if _argument(call, 0) is call else _argument(call, 0)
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


def writes(heap: Heap) -> Iterator[Write]:
    """Yield each place in the project that writes to a file."""
    for call in heap.calls():
        functions = [each for each in heap.called(call) if written_path(call, each)]
        forms = {form for each in functions for form in patterns(heap, written_path(call, each))}
        if any(_ADDS_ENDING.fullmatch(each.name) for each in functions):
            forms |= {f"{each}.{ANYTHING}" for each in forms if not each.endswith((ANYTHING, ".npy", ".npz"))}
        if functions:
            yield Write(call, forms, goes_on=any(_goes_on_writing(heap, call, each) for each in functions))
            owned = (each for each in heap.stores if each.owner.node and call in heap.makers_within(each.owner))
            yield from (Write(each.node, forms) for each in owned)
            if any(_OPENS_WRITER.fullmatch(function.name) for function in functions):
                yield from (Write(use, forms) for use in _uses_of(heap, call))
        if any(map(_is_writer, _handed_on(heap, call))):
            yield Write(call, {ANYTHING}, goes_on=not any(heap.calls_at_once(call, each) for each in heap.called(call)))


def _goes_on_writing(heap: Heap, call: ast.Call, function: Value) -> bool:
    """A log goes on, and so do a program that runs beside the job and a file that takes the place of its output."""
    if function.name == "os.system":
        return any("&" in each.replace("&&", "") for each in patterns(heap, _argument(call, 0)))
    streams = (heap.get(Value(Kind.LIBRARY, "sys"), name) for name in ("stdout", "stderr"))
    is_output = any(call in heap.makers_within(each) for each in set().union(*streams) if each.node)
    return is_output or bool(_GOES_ON_WRITING.fullmatch(function.name))


def _handed_on(heap: Heap, call: ast.Call) -> set[Value]:
    """Return what a library is given, such as the function that `Timer` or `partial` is to call."""
    given = (*call.args, *(each.value for each in call.keywords)) if heap.called(call) else ()
    return {value for each in given for value in heap.values[each]}


def _is_writer(function: Value) -> bool:
    kinds = (_WRITES_FIRST, _WRITES_SECOND, _RUNS_PROGRAM)
    return any(each.fullmatch(function.name) for each in kinds) or (
        function.is_part and function.last in _WRITES_ITSELF
    )


def other_names(heap: Heap, paths: Collection[str]) -> set[str]:
    """Return the files and folders that these paths lead to, through links that the project makes."""
    found = set()
    for call in heap.calls():
        for function in heap.called(call):
            if function.last in ("symlink", "link", "symlink_to", "hardlink_to"):
                links = patterns(heap, written_path(call, function))
                if any(may_be_same(link, path) for link in links for path in paths):
                    found |= patterns(heap, _argument(call, 0))
    return found


def _uses_of(heap: Heap, opening: ast.Call) -> Iterator[ast.AST]:
    """Yield the calls that are given an open file or are made on it, or on what holds it, such as a CSV writer."""
    for call in heap.calls():
        used = (value for each in (call.func, *call.args) for value in heap.values[each])
        if last_name(call.func) != "close" and any(opening in heap.makers_within(each) for each in used if each.node):
            yield call


def paths_given_to_others(heap: Heap) -> Iterator[Write]:
    """Yield each call of an unknown library, with the paths that it may write to.

    Any text could be a path. It counts if it names a file, or if the function is named as one that writes.
    """
    for call in heap.calls():
        functions = [each for each in heap.called(call) if is_foreign(each) and not _NAMES_PATH.fullmatch(each.name)]
        functions = [each for each in functions if not read_path(call, each) and not written_path(call, each)]
        forms = _texts_given(heap, call) if functions else set()
        if any(has_settings(each) and _OTHER_WRITER.fullmatch(each.last) for each in functions):
            yield Write(call, forms or {ANYTHING})
        elif forms:
            yield Write(call, {each for each in forms if is_definite(each) and "." in each})


def read_by_others(heap: Heap, call: ast.Call, function: Value) -> set[str]:
    """Return the paths that an unknown library reads, if its function is named as one that reads."""
    if not is_foreign(function) or function.origin or not _OTHER_READER.fullmatch(function.last):
        return set()
    return _texts_given(heap, call) or ({ANYTHING} if has_settings(function) else set())


def _texts_given(heap: Heap, call: ast.Call) -> set[str]:
    arguments = (*call.args, *(each.value for each in call.keywords))
    return {form for each in arguments for form in patterns(heap, each)} - {ANYTHING}


def is_definite(pattern: str) -> bool:
    """A pattern that gives only a file's type says little."""
    return any(part.partition(".")[0].strip(ANYTHING) for part in pattern.split("/"))


def may_be_same(written: str, read: str) -> bool:
    """Either may have `*` in it, may be relative, and may be a folder."""
    written, read = (re.sub(r"^(\.{1,2}(/|$)|~/)+|/+$", "", each) or ANYTHING for each in (written, read))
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

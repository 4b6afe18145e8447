"""What an op's type and name say about it."""

from __future__ import annotations

import re
from enum import IntEnum
from functools import cache, lru_cache
from typing import Literal

from tfscope.report.findings import Category

Pass = Literal["forward", "backward", "optimizer"]


class Work(IntEnum):
    MODEL = 0
    WAIT = 1  # for an iterator or a queue
    ITERATOR = 2  # building or destroying a pipeline
    ENQUEUE = 3
    IO = 4
    COLLECTIVE = 5
    PYTHON = 6
    XLA_LAUNCH = 7
    COMPILE = 8
    PLUMBING = 9  # moves tensors about, or runs other ops


CATEGORY: dict[Work, Category] = {
    Work.MODEL: "compute",
    Work.WAIT: "input",
    Work.ITERATOR: "input",
    Work.ENQUEUE: "input",
    Work.IO: "io",
    Work.COLLECTIVE: "communication",
    Work.PYTHON: "host",
    Work.XLA_LAUNCH: "framework",
    Work.COMPILE: "compile",
    Work.PLUMBING: "framework",
}
_PATTERNS = {
    Work.WAIT: r"(MultiDevice)?IteratorGetNext\w*|QueueDequeue\w*|(Ordered)?(Map)?Unstage\w*|ReaderRead\w*|infeed",
    Work.ITERATOR: r"\w*Iterator\w*|\w*Dataset\w*",
    Work.ENQUEUE: r"QueueEnqueue\w*",
    # DebugNumericSummary writes nothing: it is how enable_check_numerics looks at a tensor.
    Work.IO: r"Save(V2|Slices)?|Restore(V2|Slice)?|MergeV2Checkpoints|(?!Debug)\w*Summary\w*|Print(V2)?|WriteFile",
    Work.COLLECTIVE: (
        r"_?(Collective|Nccl|Horovod|Byteps)\w*|(all-(reduce|gather|to-all)|reduce-scatter|collective-).*"
        r"|(send|recv)(-done)?"
    ),
    Work.PYTHON: r"(Eager)?PyFunc(Stateless)?",
    Work.XLA_LAUNCH: r"_?Xla(Launch(V2)?|Run)|__\w.*",
    Work.COMPILE: r"_XlaCompile",
    Work.PLUMBING: (
        r"_(Host)?(Send|Recv)|_(Device)?(Arg|Retval)|_EagerConst|NoOp|Optional\w+|(Stateful)?PartitionedCall|RemoteCall"
        r"|(Stateless)?(While|If|Case)|while|conditional|call"
    ),
}
_WORK = [(re.compile(pattern), work) for work, pattern in _PATTERNS.items()]
_BACKWARD_SCOPE = re.compile(r"(^|/)(gradient_tape|gradients(_\d+)?)(/|$)|(^|/)transpose\(jvp\(")
_BACKWARD_TYPE = re.compile(r"(Grad|Backprop\w*)(V\d)?$")
_OPTIMIZER_SCOPE = re.compile(
    r"(^|/)(adam\w*|nadam|sgd|rm_?sprop|adagrad|adadelta|adafactor|ftrl|lion|lamb|lars|muon|momentum|gradientdescent"
    r"|(?!arithmetic|layout)\w*optimizer)(_\d+)?(/|$)",
    re.IGNORECASE,
)
_OPTIMIZER_TYPE = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]")


@cache
def work_of(op_type: str) -> Work:
    return next((work for pattern, work in _WORK if pattern.fullmatch(op_type)), Work.MODEL)


def pass_of(op: str) -> Pass:
    """Which part of a training step an op, given as `scope/name:Type`, belongs to."""
    name, _, op_type = op.partition(":")
    return _pass_of(name.rpartition("/")[0], op_type)


@lru_cache(maxsize=4096)
def _pass_of(scope: str, op_type: str) -> Pass:
    if _OPTIMIZER_TYPE.match(op_type):  # first, since Adagrad's ops are no gradients
        return "optimizer"
    is_transposed = op_type.endswith(("BackpropInput", "BackpropInputV2")) and "transpose" in scope  # a forward op
    if _BACKWARD_SCOPE.search(scope) or (_BACKWARD_TYPE.search(op_type) and not is_transposed):
        return "backward"
    return "optimizer" if _OPTIMIZER_SCOPE.search(scope) else "forward"

"""Tell from the name of a variable, an option or a field whether its value is a secret."""

from __future__ import annotations

import re
from functools import lru_cache

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+")
_SECRET_WORD = re.compile(
    r".*(password|passwd|passphrase|secret|apikey|accesskey|secretkey|privatekey|token|credential)s?"
    r"|pass|pwd|pw|pat|auth|authorization|bearer|creds?|cookie|dsn|sas|sig|signature|webhook|sessionid|key"
)
# Every secret name holds one of these, so a search can pass over all other names.
SECRET_STEMS = "pass|pw|pat|secret|key|token|cred|auth|bearer|cookie|dsn|sas|sig|webhook|session"
# In machine learning, most tokens and keys are no secret.
_HARMLESS_BEFORE = {
    "token": {"pad", "padding", "eos", "bos", "sos", "unk", "unknown", "oov", "cls", "sep", "mask", "start", "end"}
    | {"special", "stop", "next", "per", "first", "last"},
    "key": {"sort", "label", "feature", "image", "input", "output", "target", "text", "metric", "data", "loss", "cache"}
    | {"weight", "group", "primary", "index", "column", "rng", "prng", "random", "signature", "monitor", "obs"},
    "pass": {"forward", "backward", "single", "one", "two", "multi", "first", "second", "high", "low", "band", "per"},
    "signature": {"input", "output", "serving"},
}
_QUALIFIERS = frozenset({"id", "value", "str", "string", "b64", "base64", "hex", "json", "url", "prod", "dev", "test"})
_SWITCH_PREFIXES = ("use", "no", "is", "has", "num", "max", "min")
_EVERYDAY_WORDS = ("key", "pass", "token", "signature")


@lru_cache(maxsize=4096)
def is_secret_name(name: str) -> bool:
    words = [word.lower() for word in _WORDS.findall(name)]
    while len(words) > 1 and (words[-1] in _QUALIFIERS or words[-1].isdigit()):
        if words.pop() == "id" and words[-1] == "token":
            return False
    if not words or words[-1] == "tokens" or words[0] in _SWITCH_PREFIXES:
        return name.lower().endswith("auth_token")
    if len(words) > 1 and words[-2] in _HARMLESS_BEFORE.get(words[-1], ()):
        return False
    return bool(_SECRET_WORD.fullmatch(words[-1]))


def is_everyday_word(name: str) -> bool:
    """Whether the name, by itself, more often means something else, as in `pass 2` or `ms/token`."""
    return name.lower() in _EVERYDAY_WORDS

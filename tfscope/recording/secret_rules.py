"""Find the secrets in a piece of text. A secret is known by its shape, its place, or the name that it is given.

Each rule yields the spans that it finds. Repetitions that can overlap are bounded, so the time is linear.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from tfscope.recording.secret_names import SECRET_STEMS, is_everyday_word, is_secret_name

Span = tuple[int, int]

# Each of these has a group named `secret`.
_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        # Tokens whose issuers give them a prefix
        r"\b(?P<secret>(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|ya29\.[\w.-]{20,}|eyJ[\w-]{8,2000}\.[\w-]{8,}\.[\w-]*)",
        r"\b(?P<secret>(?:gh[pousr]_|github_pat_|glpat-|hf_|xox[abeprs]-|[spr]k[-_]|dapi|pypi-|npm_|wandb_v1_|KGAT_)"
        r"(?=[\w-]{0,80}[A-Z0-9])[\w-]{20,})",
        r"(?s)(?P<secret>-----BEGIN [A-Z ]{0,40}PRIVATE KEY-----"
        r"(?:(?:(?!-----).){0,8000}-----END [A-Z ]{0,40}PRIVATE KEY-----|[^\"']*))",
        # Webhooks, whose path is their password
        r"(?:hooks\.slack\.com/(?:services|workflows|triggers)/|/api/webhooks/|/webhookb2/|url: /services/(?=T))"
        r"(?P<secret>[\w/@-]+)",
        r"/bot(?P<secret>\d{6,}:[\w-]+)",
        # A URL's password, or a token in the place of its user
        r"://[^\s/:@\"']{0,200}:(?P<secret>[^\s\"']{1,500})@",
        r"://(?P<secret>[^\s/:@\"']{16,500})@",
        # Headers
        r"\b(?:Bearer|Basic|Token) (?=[\w.~+/=-]{0,80}(?:[\d~+/=_-]|\.\w|[a-z][A-Z]))(?P<secret>[\w.~+/=-]{6,})",
        r"(?i)\bauthorization[\"']?\s?[:=]\s?[\"']?(?:bearer|basic|token|digest|api-?key) (?P<secret>[^\s\"'{]+)",
        r"(?i)\bcookie: ?(?P<secret>[^\r\n\"']+)",
        r"(?i)<(?:[\w-]{0,40}(?:password|secret|token|api_?key))>(?P<secret>[^<]{1,500})</",
    )
]
# What stands between two words of a command: spaces, or the quotes and the comma of a list such as ['-u', 'me:pw'].
_GAP = r"""(?:\\?["'],\s*\\?["']|[ \t]+(?:\\\n[ \t]*)?(?:\\?["'])?)"""
_WORD = r"""[^\s"'\\;&|]"""
_REST_OF_COMMAND = r"[^\n;|&]{0,300}?"
_COMMAND_PATTERNS = [
    re.compile(pattern)
    for pattern in (
        # Not a URL, a Windows path, or the numbers of a user and a group
        rf"(?<![\w\[-])(?:(?:-[a-zA-Z]{{0,6}}[uU]|-a){_GAP}|--(?:proxy-user|user|auth)(?:=|{_GAP}))"
        rf"[\w.@+\\-]{{0,200}}[:%]"
        rf"(?!//|(?<=\b\w:)/|(?<=\d:)\d{{1,5}}\b)(?P<secret>{_WORD}+)",
        rf"\b(?:mysql\w*|mariadb|7z|7za|unrar)\b{_REST_OF_COMMAND}(?<![\w-])-p[\"']?(?P<secret>{_WORD}+)",
        rf"\b(?:sshpass|login|mongo\w*)\b{_REST_OF_COMMAND}(?<![\w-])-p{_GAP}?(?P<secret>{_WORD}+)",
        rf"\b(?:unzip|zip|sqlcmd|mosquitto_\w+)\b{_REST_OF_COMMAND}(?<![\w-])-P{_GAP}(?P<secret>{_WORD}+)",
        rf"\bredis-cli\b{_REST_OF_COMMAND}(?<![\w-])-a{_GAP}(?P<secret>{_WORD}+)",
        rf"\blftp\b{_REST_OF_COMMAND}(?<![\w-])-u{_GAP}[\w.@-]+,(?P<secret>{_WORD}+)",
        rf"\b(?:wandb|swanlab|vault|comet|dagshub){_GAP}login(?:{_GAP}--?[a-z][\w=:/.-]*){{0,5}}{_GAP}"
        rf"(?!-|first\b|to\b|and\b|or\b|in\b|failed\b)(?P<secret>{_WORD}+)",
        rf"\becho{_GAP}(?P<secret>{_WORD}+)[\"']? ?\|{_REST_OF_COMMAND}(?:--password-stdin|--with-token|sudo -S)",
    )
]
_LITERAL = (
    r"""(?P<quote>"{3}|'{3}|\\?["'])(?P<text>(?:\\.|[^\\\n]|(?<=""\")\n|(?<=''')\n){0,4000}?)(?:(?P=quote)|$|(?=\n))"""
)
_STRING = re.compile(_LITERAL)
_NAME = rf"(?<![\w.-])(?=[\w.-]{{0,80}}?(?i:{SECRET_STEMS}))(?P<name>[\w.-]{{1,80}})"
# `name = "..."`, `"name": "..."`, `["name"] = "..."`, `name: str = "..."`, `name == "..."` and `f("name", "...")`.
_LINK = (
    r"""(?:\\?["']\s*,\s*(?:default\s*=\s*)?"""
    r"""|(?:\\?["']\]?)?[ \t]*(?::[ \t]*[\w\[\]|. ]{1,40})?"""
    r"""(?:[:!=]?=[\s(\\]{0,200}|:[ \t(]{0,200}|(?<=["']):\s{0,200}))"""
)
_NAMED_STRING = re.compile(rf"{_NAME}{_LINK}[rbuf]{{0,2}}(?={_LITERAL})")
_DEFAULT = re.compile(r"""["'](?P<name>[\w.-]{1,80})["']\s*,[^"']{0,200}\b(?:default\s*=\s*|or )""" + _LITERAL)
_OPTION_STRING = re.compile(rf"(?<!\S)(?P<name>--?[\w-]{{1,80}}) +{_LITERAL}")
_LOGGING_IN = re.compile(
    r"(?:log_?in|authenticate|Auth|Credentials?|\bauth\s*=\s*|set_(?:api_key|(?:auth_|access_)?token|password))"
    r"\((?P<arguments>[^)]{0,500})"
)
# The same with no quotes, as in a shell command, a query, a header or a sentence.
_NAMED_WORD = re.compile(
    rf"{_NAME}(?P<link>[ \t]?=[ \t]?|%3[Dd]|:[ \t]{{0,40}}| (?:is|was|provided|used):? | +)"
    r"""(?=[`<(\[]?(?P<text>[^\s"'`&;\\]{1,2000})|["'](?P<quoted>[^"'\n]{1,500})["'])"""
)
# A proxy's or a database's address without its scheme. An image's digest has the same form.
_USER_AT_HOST = re.compile(r"""(?<![\w/:.@+-])(?!mailto:)[\w.+-]{1,64}:(?P<secret>[^\s"'/]{1,200})@(?!sha256:)[\w(]""")
_FIGURE_OR_CALL = re.compile(r"[\d.,:/%e+-]{1,9}[a-z]{0,2}[,.)]?|[a-z_][\w.]*[(\[].*")
_LONG_WORD = re.compile(r"(?<![\w+/.-])[\w+/-]{20,}=*(?![\w+/-]|\.\w)")


def by_context(text: str) -> Iterator[Span]:
    """Find the secrets that a prefix, a place in a URL or header, or a name before a quoted value gives away.

    These hold in any text, source code included.
    """
    for pattern in _PATTERNS:
        yield from (found.span("secret") for found in pattern.finditer(text))
    for pattern in (_NAMED_STRING, _DEFAULT):
        for found in pattern.finditer(text):
            name, value = found["name"].rpartition(".")[2], found["text"]
            # A bare `key` is nearly always a dictionary's or a sort's, and a `signature` a function's.
            is_plain_key = name.lower() in ("key", "signature") and not re.search(r"\d.*\d|[A-Z]{4}", value)
            if is_secret_name(name) and not is_plain_key and not value.startswith("--"):
                yield found.span("text")
    for call in _LOGGING_IN.finditer(text):
        for string in _STRING.finditer(text, *call.span("arguments")):
            yield string.span("text")


def in_commands(text: str) -> Iterator[Span]:
    """Find the passwords that well-known programs take as arguments."""
    for pattern in _COMMAND_PATTERNS:
        yield from (found.span("secret") for found in pattern.finditer(text))


def in_words(text: str) -> Iterator[Span]:
    """Find secrets that have no quotes round them. In source code, such a word is a variable."""
    for found in _NAMED_WORD.finditer(text):
        value = "text" if found["text"] else "quoted"
        if is_secret_name(found["name"]) and _is_its_value(found["name"], found["link"].strip(), found[value]):
            yield found.span(value)
    yield from (found.span("secret") for found in _USER_AT_HOST.finditer(text))
    for found in _OPTION_STRING.finditer(text):
        if is_secret_name(found["name"]):
            yield found.span("text")


def _is_its_value(name: str, link: str, value: str) -> bool:
    if name.startswith("-"):
        return not value.startswith("--")
    if value.startswith(("=", "{")) or value.lower() in ("bearer", "basic", "token"):
        return False
    if is_everyday_word(name) and _FIGURE_OR_CALL.fullmatch(value):
        return False
    if not link and name.lower() in ("pass", "signature"):
        return False
    if link in ("=", "%3D", "%3d") or (link == ":" and name.lower() not in ("key", "pass", "signature")):
        return True
    # In a sentence, most words after "token" or "password" are just words.
    return len(value) >= 6 and bool(re.search(r"\d|[A-Z]{2}.*[-_]|[!@#$%^*]", value)) and not value.startswith("/")


def by_randomness(text: str) -> Iterator[Span]:
    """Find long runs of hexadecimal digits, and of mixed cases and digits with few words in them."""
    for found in _LONG_WORD.finditer(text):
        if _looks_random(found[0]):
            yield found.span()


def _looks_random(word: str) -> bool:
    if re.fullmatch(r"(?:[a-z]{1,8}[-_])?[0-9a-f]{32,}", word):
        return True
    if word.count("_") >= 3:  # such as a run's name, made of its settings
        return False
    upper, lower, digits = (len(re.findall(pattern, word)) for pattern in ("[A-Z]", "[a-z]", r"\d"))
    in_words = sum(map(len, re.findall("[A-Z]?[a-z]{4,}", word)))
    separators = len(re.findall("[-_/]", word))
    is_mixed = digits > 0 and min(upper, lower) > 0.2 * (upper + lower)
    return is_mixed and in_words < 0.4 * len(word) and separators < 0.15 * len(word) and word[0] not in "/_"

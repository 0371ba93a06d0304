"""Finds the secrets in command lines, settings and output, and puts a mark in the place of each.

`<secret:$HF_TOKEN>` stands for the value of that variable. `<secret:API_KEY>` stands for one that
no variable held, and is named after its option. `quote` turns both back into variables.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

T = TypeVar("T")

MARK = re.compile(r"<secret:(\$?)(\w+)>", re.ASCII)

# A name is judged by its end, in lower case and with `_` between its words.
_SECRET_NAME = re.compile(
    r"(password|passwd|passphrase|secret|apikey|authtoken|accesstoken|_pwd|(^|_)token"
    r"|(api|access|secret|private|auth|account|license|wandb|hf|openai|anthropic|comet|neptune"
    r"|mlflow|clearml|kaggle|ngc|aws|azure)_key|(db|sql|redis|smtp|ssh|user|admin)_?pass)(_?\d)?$"
)
# These name many other things too, so their value is a secret only if it is no path or name.
_DOUBTFUL_NAME = re.compile(
    r"(^|_)(key|pass|pwd|pat|auth|authorization|credentials?|sig|signature)$"
)
# Each part of `val/top1_acc` or `PatientID` is one.
_WORD_OF_A_NAME = re.compile(r"[a-z]*([A-Z][a-z]{2,})*([A-Z]{1,3})?\d{0,2}|[A-Z]+\d?|\d{1,5}")
_SWITCH = re.compile(r"(no|use|with|without|ask|add|has|is)_")
_TOKEN_OF_A_MODEL = re.compile(
    r"(^|_)(pad|padding|eos|bos|unk|mask|sep|cls|class|start|end|stop|special|image|video|audio"
    r"|blank|placeholder|initializer|per|next|first|last|max|min|num|new)_token"
)
_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9][\w+=%-]{15,}", re.ASCII)
_NO_SECRET = re.compile(
    r"(true|false|none|null|yes|no|on|off|\*+|\{\w+\}|<[^>]*>|\[\w+\]|[-+]?\d{0,5}(\.\d+)?)\Z"
    r"|\$[A-Za-z_{(]|`|--|-[A-Za-z]\Z|.*<secret:",
    re.IGNORECASE | re.DOTALL,
)
# The quotes may be escaped, as in JSON.
_VALUE = r"""(?:\\?"(?P<double>[^"\n\0]*?)\\?"|'(?P<single>[^'\n\0]*)'|(?P<bare>[^\s\0"';&|\\]+))"""
# Looking ahead spares the values of most other names.
_NAME = (
    r"(?<![\w.-])(?=[\w.-]{0,80}?(?i:token|pa[st]|secret|key|pwd|auth|cred|sig))"
    r"(?P<name>[\w.-]{1,80})"
)
_PATTERNS = (
    # KEY=VALUE, "key": "VALUE", and a default as in ${KEY:-VALUE}. `words` starts each with a NUL.
    rf"\0[+]*{_NAME}=(?P<bare>[^\s\0]+)(?=\0|\Z)",
    rf"""{_NAME}(?=(?:\\?["'])?\]?(?: = |=|: ?(?=\S{{0,99}}[\d"']))(?:\s*(?=\\?["']))?(?!-){_VALUE})""",
    rf"\$\{{{_NAME}:?[-=](?P<bare>[^}}\s\0]+)",
    r"(?<![^\0])(?P<name>--?[\w.-]{1,80})(?:=|(?=\0))(?=\0?(?P<bare>[^\0]+))",
    rf"""(?<![^\s\0"'])(?P<name>--?[\w.-]{{1,80}})(?=(?:[ \t]|\\\n)+{_VALUE})""",
)
# What is a secret by its place or its shape, with the name that it gets.
_SECRETS = (
    ("WANDB_API_KEY", r"\bwandb[ \t\0]+login(?:[ \t\0]+(?:--host[ \0]\S+?|--[^\s\0]+))*[ \t\0]+"
     + _VALUE),
    ("PASSWORD", r"://[^\s\0/:@]*:(?P<bare>[^\s\0/]{1,999})@"),
    ("TOKEN", r"://(?P<bare>(?=[^@]{0,99}\d)[\w-]{20,})@"),
    ("PASSWORD", r"""\bcurl\b.{0,200}?[ \0](?:-u|--user)[ \0]\S+?:(?P<bare>[^\s\0'"\\]+)"""),
    ("PASSWORD", r"\b(?:sshpass|(?:docker|podman)[ \0]login)\b[^\n;|]{0,200}?[ \0]-p[ \0]" + _VALUE),
    ("TOKEN", r"(?i:\bBearer|Authorization: (?:Basic|token)) (?P<bare>[\w.~+/=-]{12,})"),
    ("HF_TOKEN", r"\b(?P<bare>hf_[A-Za-z0-9]{30,})"),
    ("TOKEN", r"\b(?P<bare>gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{30,}|glpat-[\w-]{20,})"),
    ("TOKEN", r"\b(?P<bare>xox[abprs]-[\w-]{10,}|eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]+)"),
    ("API_KEY", r"\b(?P<bare>sk-(?=[\w-]{0,99}[A-Za-z0-9]{20})[\w-]{20,}|A[KS]IA[A-Z0-9]{16}\b)"),
    ("API_KEY", r"\b(?P<bare>AIza[\w-]{35}|nvapi-[\w-]{30,}|wandb_v1_\w{30,})"),
    ("WEBHOOK", r"hooks\.slack\.com/services/(?P<bare>[\w/]+)"),
)  # fmt: skip
# A shorter one is hidden where it is found, but would match other text elsewhere.
_LEAST_KNOWN = 6
# A program may print a new key on every line.
_MOST_KNOWN = 200
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f\udc80-\udcff]")


class Redactor:
    """Hides secrets. One that it has seen once, or that a variable holds, is hidden everywhere."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        environment = os.environ if environment is None else environment
        names = sorted(filter(re.compile(r"[A-Za-z_]\w*", re.ASCII).fullmatch, environment))
        self._variables = {environment[name]: name for name in names}
        self._marks = {
            value: f"<secret:${name}>"
            for name in names
            if len(value := environment[name]) >= _LEAST_KNOWN and _is_secret(name, value)
            if not (value.startswith("/") and os.path.lexists(value))
        }
        # These carry a job's `setup` and command to its processes.
        for name in names:
            if name.startswith("STOKER_"):
                self._learn(environment[name])

    def text(self, text: str) -> str:
        """Redact a shell's lines, or a program's output."""
        spans = self._learn(text)
        for value in self._marks:
            if len(value) >= _LEAST_KNOWN and value in text:
                alone = rf"(?<![A-Za-z0-9]){re.escape(value)}(?![A-Za-z0-9])"
                pattern = re.escape(value) if _RANDOM.match(value) else alone
                spans += (found.span() for found in re.finditer(pattern, text))
        marked = [found.span() for found in MARK.finditer(text)]
        redacted, done = "", 0
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            if end > done and not any(a < end and start < b for a, b in marked):
                redacted, done = redacted + text[done:start] + self._marks[text[start:end]], end
        while len(self._marks) > _MOST_KNOWN:
            self._marks.popitem()
        return redacted + text[done:]

    def words(self, words: Sequence[str]) -> list[str]:
        """Redact a program's arguments."""
        return self.text("".join(f"\0{word}" for word in words)).split("\0")[1:]

    def fields(self, document: T) -> T:
        """Redact every text in what JSON can hold."""
        # The first pass finds secrets that an earlier field may hold too.
        self._field("", document)
        return cast(T, self._field("", document))

    def _field(self, key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._field(str(name), item) for name, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self._field("", item) for item in value]
        if not isinstance(value, str):
            return value
        return self._mark(key, value) if _is_secret(key, value) else self.text(value)

    def _learn(self, text: str) -> list[tuple[int, int]]:
        spans: list[tuple[int, int]] = []
        for name, (start, end) in sorted(_find(text), key=lambda one: (one[1][0], -one[1][1])):
            if not spans or end > spans[-1][1]:
                self._mark(name, text[start:end])
                spans.append((start, end))
        return spans

    def _mark(self, name: str, value: str) -> str:
        if value not in self._marks:
            holder = self._variables.get(value)
            stem = f"${holder}" if holder else re.sub(r"^(?=\d)", "_", _plain(name).upper())
            choices = (
                f"<secret:{stem}{f'_{n}' * (n > 1)}>" for n in range(1, len(self._marks) + 2)
            )
            taken = set(self._marks.values())
            self._marks[value] = next(mark for mark in choices if mark not in taken)
        return self._marks[value]


def _find(text: str) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield the name and the place of each secret that the text itself gives away."""
    for given, pattern in [*(("", pattern) for pattern in _PATTERNS), *_SECRETS]:
        for found in re.finditer(pattern, text, re.ASCII):
            groups = found.groupdict()
            name = given or groups.pop("name")
            kind, value = next((k, v) for k, v in groups.items() if v is not None)
            if not _NO_SECRET.match(value) if given else _is_secret(name, value):
                yield name, found.span(kind)


def _plain(name: str) -> str:
    parted = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name)
    return "_".join(re.findall(r"[a-z0-9]+", parted.lower()))


def _is_secret(name: str, value: str) -> bool:
    name = _plain(name)
    if _SECRET_NAME.search(name) and not (_SWITCH.match(name) or _TOKEN_OF_A_MODEL.search(name)):
        return not _NO_SECRET.match(value) or (value.isdecimal() and "pass" in name)
    if _TOKEN_OF_A_MODEL.search(name):
        return bool(_RANDOM.fullmatch(value))
    if not (_SECRET_NAME.search(name) or _DOUBTFUL_NAME.search(name)):
        return False
    if _NO_SECRET.match(value) or value.startswith(("/", "~", ".")):
        return False
    # A password may well be a word and a number.
    if name.endswith(("pass", "pwd")) and not value.replace("_", "").isalpha():
        return True
    words = re.split(r"[_./:, -]", value)
    is_name = all(len(word) <= 20 and _WORD_OF_A_NAME.fullmatch(word) for word in words)
    return len(value) >= _LEAST_KNOWN and not is_name


def quote(word: str) -> str:
    """Quote a word for bash or zsh, on one line whatever it holds. Its marks become variables."""
    if found := MARK.search(word):
        variable = f'"${found[2]}"' if found[1] else f'"${{{found[2]}:?}}"'
        before, after = word[: found.start()], word[found.end() :]
        return (before and quote(before)) + variable + (after and quote(after))
    if not _UNPRINTABLE.search(word):
        return shlex.quote(word)
    escaped = word.replace("\\", r"\\").replace("'", r"\'")
    as_bytes = _UNPRINTABLE.sub(lambda found: rf"\x{os.fsencode(found[0])[0]:02x}", escaped)
    return f"$'{as_bytes}'"


def to_be_set(words: Iterable[str]) -> list[str]:
    """Name the variables that `quote` makes up for these words."""
    marks = (found for word in words for found in MARK.finditer(word))
    return list(dict.fromkeys(found[2] for found in marks if not found[1]))

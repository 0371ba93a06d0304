"""Keeps settings that hold a secret out of what Snakemake and Slurm print and store.

Such a setting travels to its job in a variable, which the job's description only names. Records
keep a digest of it, to tell whether it has changed.
"""

import functools
import hashlib
import json
import os
import re

from stoker.errors import StokerError
from stoker.redaction import Redactor

_PREFIX = "STOKER_HELD_"
_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
_NAMED = re.compile(rf'"<secret:\$({_PREFIX}\w+)>"')


@functools.cache
def digest(setting: str) -> str:
    """The hash is slow, so that nobody can try many passwords against a record."""
    text = setting.encode(errors="backslashreplace")
    return hashlib.scrypt(text, salt=b"stoker setting", n=1 << 14, r=8, p=1, dklen=6).hex()


def hold(description: str) -> str:
    """Move each text with a secret from some JSON to this process's environment."""
    redactor, texts = Redactor(), dict.fromkeys(_TEXT.findall(description))
    settings = redactor.fields([json.loads(text) for text in texts])
    for text, redacted in zip(texts, settings, strict=True):
        if (setting := json.loads(text)) != redacted:
            os.environ[name := _PREFIX + digest(setting)] = setting
            texts[text] = f'"<secret:${name}>"'
    return _TEXT.sub(lambda found: texts[found[0]] or found[0], description)


def release(description: str) -> str:
    """Undo `hold`, in that process or in one that it started."""
    try:
        return _NAMED.sub(lambda found: json.dumps(os.environ[found[1]]), description)
    except KeyError:
        raise StokerError(
            "a setting with a secret is not in this job's environment. Start it through snakemake."
        ) from None

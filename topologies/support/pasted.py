"""Text as it is copied from a terminal or a web page."""

import re

from topologies.support.errors import InputError

MAX_LINES = 5_000_000

_ESCAPES = re.compile(r"(?:\x1b|\^\[)(?:\[[0-?]*[@-~]|\][^\x07\x1b\n]{0,300}\x07)")
_PROMPT = r"(?:\(\S+\) )?(?:\$|\[?[\w.-]+@[\w.-]+[: ][^\n$#%]{0,200}[$#%])(?=\s|$)"
_NOT_CONTENT = re.compile(rf"^[^\S\n]*(?:{_PROMPT}|```).*", re.MULTILINE)


def cleaned(text: str) -> str:
    """The text less colour codes, prompts, code fences and carriage returns. Lines keep their numbers."""
    if max(text.count("\n"), text.count("\r")) > MAX_LINES:
        raise InputError(f"past the limit of {MAX_LINES:,} lines")
    return _NOT_CONTENT.sub("", _ESCAPES.sub("", re.sub(r"\r+\n?", "\n", text)))


def line_starting(pattern: str) -> re.Pattern[str]:
    """Finds a line that starts with a pattern, whatever its indentation and letter case."""
    return re.compile(rf"^[^\S\n]*(?:{pattern})", re.MULTILINE | re.IGNORECASE)


def between(text: str, start: int, last: str) -> str:
    """The text from `start` through the last line that has the character `last`, at its line numbers."""
    end = text.find("\n", text.rfind(last))
    return "\n" * text.count("\n", 0, start) + text[start : end if end > start else None]

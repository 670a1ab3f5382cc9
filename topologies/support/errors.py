"""The one error that bad input raises, in every package."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class InputError(ValueError):
    """The user's input cannot be used. The message names the file or argument, and quotes the value."""


def quoted(value: object, limit: int = 60) -> str:
    """A value as an error message shows it: escaped, and cut short if it is long."""
    text = repr(value)
    return text if len(text) <= limit else f"{text[:limit]}..."


def suggestion(word: str, known: Iterable[str]) -> str:
    """'; did you mean ...?' for the nearest known word, or nothing."""
    from difflib import get_close_matches

    by_lower = {name.lower(): name for name in known}
    close = get_close_matches(word[:100].lower(), by_lower, n=1)
    return f"; did you mean {by_lower[close[0]]!r}?" if close else ""


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file, line or option in front of the message of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None

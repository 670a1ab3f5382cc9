"""Keep an output from destroying an input: once an output is declared, reading its file is refused."""

import codecs
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from fnmatch import fnmatch
from typing import NamedTuple

import msgspec

from topologies.support.errors import InputError

_PICTURES = (b"\x89PNG", b"%PDF")


class Overwrite(InputError):
    """An output would replace an input or another output."""


class Output(NamedTuple):
    """A file to be written, or with `names` those files of the folder `path` that match one of the patterns.

    An input of one of the `formats`, such as "synth-schedule", may be replaced: that is an update.
    """

    path: str
    formats: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    def covers(self, path: str) -> bool:
        if not self.names:
            return _same(self.path, path)
        folder, name = os.path.split(os.path.realpath(path))
        if _same(self.path, path) or (self._named(name) and _same(self.path, folder)):
            return True
        listed = filter(self._named, os.listdir(self.path)) if os.path.isdir(self.path) else ()
        return any(_same(os.path.join(self.path, name), path) for name in listed)

    def _named(self, name: str) -> bool:
        return any(fnmatch(name, pattern) for pattern in self.names)


class _Head(msgspec.Struct):
    format: str = ""
    ranks: list[str] | None = None  # all that a placement needs


_DECLARED: ContextVar[tuple[Output, ...]] = ContextVar("outputs", default=())


@contextmanager
def declared(output: Output) -> Iterator[None]:
    """Refuse an output that is already declared, and inside the block the reading of this one."""
    for other in _DECLARED.get():
        if other.covers(output.path) or output.covers(other.path):
            raise Overwrite(f"the outputs {other.path} and {output.path} would be one file; rename one")
    token = _DECLARED.set((*_DECLARED.get(), output))
    try:
        yield
    finally:
        _DECLARED.reset(token)


def require_kept(path: str, content: bytes) -> None:
    """Refuse an input that a declared output would replace with something else."""
    for output in _DECLARED.get():
        if output.covers(path) and _format(content) not in output.formats:
            raise Overwrite(
                f"{path} is an input, and writing {output.path} would destroy it; rename the output"
            )


def require_apart(source: object, target: str | os.PathLike[str] | None) -> None:
    """For a function that reads one file, unless `source` is no path, and writes another kind of file."""
    if (
        isinstance(source, str | os.PathLike)
        and target is not None
        and _same(os.fspath(source), os.fspath(target))
    ):
        raise Overwrite(f"{source} is an input, and writing {target} would destroy it; rename the output")


def _same(a: str, b: str) -> bool:
    """Under any spelling or link. A device or a pipe holds nothing that could be lost."""
    if os.path.exists(a) and os.path.exists(b):
        return os.path.samefile(a, b) and (os.path.isfile(a) or os.path.isdir(a))
    return os.path.realpath(a) == os.path.realpath(b)


def _format(content: bytes) -> str:
    if content.startswith(_PICTURES) or b"<svg" in content[:1000]:
        return "picture"
    content = content.removeprefix(codecs.BOM_UTF8)
    for text in content, content[: content.find(b"\n")]:  # the first line tells of a file of JSON lines
        try:
            head = msgspec.json.decode(text, type=_Head)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            continue
        return head.format or ("synth-placement" if head.ranks else "")
    return ""

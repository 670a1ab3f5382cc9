"""Reading and writing whole files. A name ending in .gz is compressed."""

import gzip
import os
import re
import shutil
import signal
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any, cast

import msgspec

from topologies.support.errors import InputError, located, quoted
from topologies.support.outputs import require_kept

FilePath = str | os.PathLike[str]

MAX_BYTES = 256 * 2**20
_FATAL = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]


def read_bytes(path: FilePath, limit: int = MAX_BYTES) -> bytes:
    """A file's content, unpacked. Refuses more than `limit` bytes."""
    opener = gzip.open if os.fspath(path).lower().endswith(".gz") else open
    pieces, total = [], 0
    try:
        with opener(path, "rb") as file:
            while piece := file.read(2**24):
                pieces.append(piece)
                total += len(piece)
                if total > limit:
                    raise InputError(f"{path}: larger than the limit of {limit // 2**20} MiB")
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from None
    content = b"".join(pieces)
    require_kept(os.fspath(path), content)
    return content


def read_text(path: FilePath, limit: int = MAX_BYTES) -> str:
    """A UTF-8 file's text."""
    try:
        return read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8 text") from None


def parse_json(text: str | bytes, where: FilePath, shape: Any = Any) -> Any:
    """`decode_json`, with messages that start with `where`."""
    with located(where):
        return decode_json(text, shape)


def decode_json(text: str | bytes, shape: Any = Any) -> Any:
    """Decode JSON into `shape`, any type that msgspec knows."""
    try:
        return msgspec.json.decode(text, type=shape)
    except msgspec.ValidationError as error:
        raise InputError(f"{error}{_near(text, str(error))}") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"not valid JSON: {error}{_near(text, str(error))}") from None
    except RecursionError:
        raise InputError("JSON nested past the limit") from None


def _near(text: str | bytes, message: str) -> str:
    """The line and the text around the byte, or the endless number, that a decoder's message names."""
    data = text.encode() if isinstance(text, str) else text
    if byte := re.search(r"byte (\d+)", message):
        at = int(byte[1])
    elif "out of range" in message and (huge := re.search(rb"\d[eE]\+?\d{3}|(?<!\d)\d{300}", data)):
        at = huge.start()
    else:
        return ""
    line = data.count(b"\n", 0, at) + 1
    return f", in line {line} near {quoted(data[max(at - 30, 0) : at + 15].decode(errors='replace'))}"


@contextmanager
def writing(path: FilePath) -> Iterator[IO[bytes]]:
    """A binary file that takes the place of `path` only once it is complete."""
    in_place = Path(path).exists() and not Path(path).is_file()  # a device or pipe is never replaced
    try:
        with nullcontext(path) if in_place else _draft_of(path) as draft, open(draft, "wb") as file:
            if os.fspath(path).lower().endswith(".gz"):
                with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
                    yield cast(IO[bytes], packed)
            else:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"{path}: cannot be written: {error.strerror or error}") from None


@contextmanager
def _draft_of(path: FilePath) -> Iterator[Path]:
    """A name that replaces `path` if all goes well, and is otherwise removed, even by a fatal signal."""
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name[:50]}.{os.urandom(4).hex()}.part")

    def end(number: int, _: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # a container's first process does not die of a signal

    main = threading.current_thread() is threading.main_thread()
    fatal = [number for number in _FATAL if main and signal.getsignal(number) == signal.SIG_DFL]
    for number in fatal:
        signal.signal(number, end)
    try:
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        if os.path.exists(draft):
            draft.unlink()
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


def write_text(path: FilePath, text: str) -> None:
    """Write a UTF-8 file, whole or not at all."""
    with writing(path) as file:
        file.write(text.encode())


def make_folder(path: FilePath, *, parents: bool = False) -> None:
    """Make a folder unless it exists, and with `parents` the folders above it."""
    try:
        Path(path).mkdir(parents=parents, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be made a folder: {error.strerror}") from None

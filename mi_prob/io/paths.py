"""Paths as users give them, and writing that never leaves half a file."""

import gzip
import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def as_path(path: Any, advice: str = "") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"Expected a path; got {type(path).__name__}.{advice}")
    # Path.expanduser raises an error where there is no home folder.
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, with the same ending, which takes the place of `path` if all goes well."""
    if path.exists() and not (path.is_file() or path.is_dir()):
        yield path  # A pipe or a device has no old contents to keep, and must not be replaced.
        return
    target = path.resolve()
    if not target.parent.is_dir():
        raise FolderMissingError(f"Cannot write {path}: its folder does not exist.")
    if target.is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder.")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(f"Cannot write {path}: it is read-only.")
    draft = target.with_name(f".{secrets.token_hex(4)}{''.join(path.suffixes[-2:])}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def writing(path: Path, is_text: bool = True) -> Iterator[Any]:
    """An open file for `replacing`. Text is UTF-8 with its line endings as given, and gzipped if the name says so."""
    with replacing(path) as draft, draft.open("wb") as file:
        if not is_text:
            yield file
            return
        # The archive records a name, which must not be the draft's.
        stream: Any = gzip.GzipFile(path.name, "wb", fileobj=file) if path.suffix.lower() == ".gz" else file
        with io.TextIOWrapper(stream, "utf-8", newline="") as text:
            yield text


class FolderMissingError(FileNotFoundError, ValueError):
    """Callers catch it as either."""

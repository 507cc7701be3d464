"""Paths as users give them, and writing that never leaves half a file."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def as_path(path: Any, advice: str = "") -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"Expected a path; got {type(path).__name__}.{advice}")
    return Path(path).expanduser()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, with the same ending, which takes the place of `path` if all goes well."""
    path = path.resolve()
    if not path.parent.is_dir() or path.is_dir():
        raise ValueError(f"Cannot write {path}: {'it is a folder' if path.is_dir() else 'its folder does not exist'}.")
    draft = path.with_name(f".{secrets.token_hex(4)}{''.join(path.suffixes[-2:])}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)

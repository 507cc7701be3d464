"""The command's cache of compiled code. It only saves time, so nothing that goes wrong with it concerns the user."""

import os
from contextlib import suppress
from pathlib import Path


def _folder() -> Path | None:
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "mi-prob"
    except RuntimeError:  # There is no home folder.
        return None


def switch_on() -> None:
    """JAX reads these when it is imported. Whatever the user has set stays."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or (folder := _folder()) is None:
        return
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(200 * 2**20))
            os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def mend(warning: str) -> bool:
    """Empty the cache if this is JAX's warning of a damaged entry, which it never replaces by itself."""
    folder = _folder()
    is_ours = folder is not None and os.environ.get("JAX_COMPILATION_CACHE_DIR") == str(folder)
    if folder is None or not is_ours or "persistent compilation cache entry" not in warning:
        return False
    for entry in [*folder.glob("*-cache"), *folder.glob("*-atime")]:
        with suppress(OSError):
            entry.unlink()
    return True

"""The command's cache of compiled code. It only saves time, so nothing that goes wrong with it concerns the user."""

import os
from contextlib import suppress

from mi_prob._support.cache import SETTINGS, default_folder


def switch_on() -> None:
    """JAX reads these when it is imported. Whatever the user has set stays."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or (folder := default_folder()) is None:
        return
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK):
            os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
            for name, value in SETTINGS.items():
                os.environ.setdefault(name, str(value))


def mend(warning: str) -> bool:
    """Empty the cache if this is JAX's warning of a damaged entry, which it never replaces by itself."""
    folder = default_folder()
    is_ours = folder is not None and os.environ.get("JAX_COMPILATION_CACHE_DIR") == str(folder)
    if folder is None or not is_ours or "persistent compilation cache entry" not in warning:
        return False
    for entry in [*folder.glob("*-cache"), *folder.glob("*-atime")]:
        with suppress(OSError):
            entry.unlink()
    return True

"""Where and how compiled code is kept between processes. The command and `cache_compiled_code` share it."""

import os
from pathlib import Path

SIZE_LIMIT = "JAX_COMPILATION_CACHE_MAX_SIZE"
"""For our own folder only. Under a limit, JAX cannot write to a folder that it has filled without one."""
# As environment variables, or in lower case as JAX's options.
SETTINGS = {SIZE_LIMIT: 200 * 2**20, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0.1}


def default_folder() -> Path | None:
    try:
        return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "mi-prob"
    except RuntimeError:  # There is no home folder.
        return None

"""Keeping compiled code on disk, which is the user's choice because it changes a setting of JAX."""

import os
from pathlib import Path

import jax
from jax.experimental.compilation_cache import compilation_cache

from mi_prob._support.cache import SETTINGS, SIZE_LIMIT, default_folder


def cache_compiled_code(folder: str | os.PathLike[str] | None = None) -> Path:
    """Keep compiled code on disk, so that fits start sooner after a restart. Returns the folder.

    Call it at the top of a notebook or script. It switches on JAX's persistent cache for the whole process, so it also
    covers your own JAX code. The library's own folder holds up to 200 MB, and may be deleted at any time. One that you
    choose has no limit unless you give JAX one. JAX runs the code that it finds there, so do not use a folder that
    other people can write to.

    Parameters
    ----------
    folder : by default that of the `mi-prob` command
        That is `JAX_COMPILATION_CACHE_DIR` if it is set, and otherwise `mi-prob` in `XDG_CACHE_HOME` or `~/.cache`.
    """
    chosen = folder or os.environ.get("JAX_COMPILATION_CACHE_DIR") or default_folder()
    if chosen is None:
        raise ValueError("There is no home folder for the cache. Pass folder=.")
    path = Path(chosen).expanduser().absolute()
    path.mkdir(parents=True, exist_ok=True)
    if not os.access(path, os.W_OK):
        raise PermissionError(f"The folder {path} cannot be written to. Pass another as folder=.")
    jax.config.update("jax_compilation_cache_dir", str(path))
    for name in SETTINGS.keys() - os.environ.keys():
        if name != SIZE_LIMIT or path == default_folder():
            jax.config.update(name.lower(), SETTINGS[name])
        elif jax.config.values[name.lower()] == SETTINGS[name]:
            jax.config.update(name.lower(), -1)  # The limit is that of an earlier call.
    compilation_cache.reset_cache()  # JAX looks at its settings only when it first compiles.
    return path

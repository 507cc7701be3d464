"""Large matrices: refused if they cannot fit, and placed where JAX can use them without a copy."""

import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

ALIGNMENT = 64
"""On a CPU, JAX adopts an array that starts at a multiple of so many bytes, and copies any other."""
_FEWEST_BYTES_TO_TIDY = 2**26


class TooLargeError(MemoryError, ValueError):
    """Both, since it is raised before an allocation as well as by one."""


def aligned_zeros(n_rows: int, n_columns: int, dtype: Any = float, advice: str = "Use fewer instances.") -> np.ndarray:
    n_bytes = int(n_rows) * int(n_columns) * np.dtype(dtype).itemsize
    need = f"{n_rows:,} instances of {n_columns:,} features need {n_bytes / 2**30:,.1f} GiB as {np.dtype(dtype)}"
    if n_bytes > (most := min(machine_bytes(), cgroup_bytes())):
        limit = "this machine has" if most == machine_bytes() else "this container or job is limited to"
        raise TooLargeError(f"{need}, and {limit} {most / 2**30:,.1f} GiB of memory. {advice}")
    if n_bytes > _FEWEST_BYTES_TO_TIDY:
        gc.collect(0)  # Only a collection makes JAX let go of the arrays that an earlier fit adopted.
        hand_back_freed()
    try:
        buffer = np.zeros(n_bytes + ALIGNMENT, np.uint8)
    except MemoryError:
        raise TooLargeError(f"{need}, which this process cannot get. {advice}") from None
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start + n_bytes].view(dtype).reshape(n_rows, n_columns)


def hand_back_freed() -> None:
    """glibc keeps what each of XLA's threads has freed, which after a large fit adds up to hundreds of megabytes."""
    if glibc := _glibc():
        glibc.malloc_trim(0)


@cache
def _glibc() -> ctypes.CDLL | None:
    """Asked once, since with another C library `libc_ver` reads through Python's executable."""
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def machine_bytes() -> float:
    """Windows does not say, but there an allocation that cannot be met fails at once."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else np.inf


@cache
def cgroup_bytes(root: Path = Path("/")) -> float:
    """The limit that Docker, Kubernetes or Slurm has set. Linux kills a process that exceeds it, without an error."""
    limits = [np.inf]
    for file in _files_of_limits(root):
        with suppress(OSError, ValueError):  # Without a limit, the file is absent or says "max".
            limits.append(int(file.read_text()))
    return min(limits)


def _files_of_limits(root: Path) -> Iterator[Path]:
    """Of this process's group and all above it, in both versions of cgroups. A container sees its own as the top."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = PurePosixPath(path.lstrip("/"))
            for each in (group, *group.parents):
                if not controllers:
                    yield root / "sys/fs/cgroup" / each / "memory.max"
                elif "memory" in controllers.split(","):
                    yield root / "sys/fs/cgroup/memory" / each / "memory.limit_in_bytes"

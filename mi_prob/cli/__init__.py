"""The `mi-prob` command."""

import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from mi_prob.cli.arguments import build_parser


def run() -> int:
    """The command as a process of its own, which may change what a library must not."""
    # Importing and tracing make millions of long-lived objects, which the collector would go through again and again.
    gc.set_threshold(2_000_000)
    _keep_compiled_code()
    status = main()
    gc.freeze()
    return status


def _keep_compiled_code() -> None:
    """JAX reads these when it is imported. Whatever the user has set stays."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "mi-prob"
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and os.access(
        next(p for p in (folder, *folder.parents) if p.exists()), os.W_OK
    ):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(200 * 2**20))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = parser.parse_args(argv)
    if options.command is None:
        parser.print_help()
        return 0
    # Imported only now, so that help is instant.
    commands = import_module(f"{__name__}.{'fitting' if options.command in ('fit', 'predict') else 'commands'}")

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: _say("warning", message)
            print(getattr(commands, options.command)(options), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, ImportError) as error:
        _say("error", error)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


def _say(level: str, message: object) -> None:
    print(f"mi-prob: {level}: {_with_flags(' '.join(str(message).split()))}", file=sys.stderr)


_IN_THE_COMMAND = {
    "header=False": "--no-header",
    "in_memory=True": "--in-memory",
    "instance_labels=True": "--instance-labels",
    "such as MIRegression": "such as regression_prototypes or regression_mean",
}
_KEYWORDS = (
    "bag|labels?|instance_id|covariates|drop|nominal|"
    "sep|decimal|encoding|skip_rows|sheet|dataset|ridge|cv|pos_label|inference|trusted"
)


def _with_flags(message: str) -> str:
    """The library's messages name keyword arguments; the command's users need its flags."""
    for text, flag in _IN_THE_COMMAND.items():
        message = message.replace(text, flag)
    return re.sub(
        rf"\b({_KEYWORDS})=(?:\[([^\]]*)\]|('[^']*'|\d+))?",
        lambda match: f"--{match[1].replace('_', '-')} {match[2] or match[3] or ''}".rstrip(),
        message,
    )

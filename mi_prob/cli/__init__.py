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

from mi_prob.cli import cache
from mi_prob.cli.arguments import build_parser, parse
from mi_prob.cli.progress import clear_line, showing_progress

# How XLA, the threading module and the loader of libraries report it.
_OUT_OF_MEMORY = re.compile(
    "RESOURCE_EXHAUSTED|Out of memory|Cannot allocate memory|bad_alloc|can't start new thread|failed to map segment"
)
_INTERRUPTED = 130
_MODULES = {"fit": "fitting", "predict": "prediction", "evaluate": "evaluation"}
_MODULES |= dict.fromkeys(("test", "find", "states"), "study")
_FOR_LESS_MEMORY = "Allow more, or use fewer instances or features, or a folder with one file per bag."


def run() -> int:
    """The command as a process of its own, which may change what a library must not."""
    # Importing and tracing make millions of long-lived objects, which the collector would go through again and again.
    gc.set_threshold(2_000_000)
    cache.switch_on()
    status = main(shows_progress=True)
    if status == _INTERRUPTED:
        # XLA may still be compiling in a thread, and aborts the process if Python shuts down around it.
        os._exit(status)
    gc.freeze()
    return status


def main(argv: Sequence[str] | None = None, shows_progress: bool = False) -> int:
    parser = build_parser()
    options = parse(parser, sys.argv[1:] if argv is None else argv)
    if options.command is None:
        parser.print_help()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), showing_progress(options.quiet or not shows_progress):
            warnings.showwarning = _show_warning
            # Imported only now, so that help is instant.
            commands = import_module(f"{__name__}.{_MODULES.get(options.command, 'commands')}")
            text = getattr(commands, options.command)(options)
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            _say("error", f"There is not enough memory ({str(error) or type(error).__name__}). {_FOR_LESS_MEMORY}")
        elif isinstance(error, ValueError | OSError | ImportError):
            _say("error", error)
        else:
            raise
        return 2
    except KeyboardInterrupt:
        return _INTERRUPTED
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if not cache.mend(str(message)):
        _say("warning", message)


def _say(level: str, message: object) -> None:
    clear_line()
    print(f"mi-prob: {level}: {_with_flags(' '.join(str(message).split()))}", file=sys.stderr)


_IN_THE_COMMAND = {
    "order=[...]": "--order",
    "header=False": "--no-header",
    "in_memory=True": "--in-memory",
    "skip_empty=True": "--skip-empty",
    "skip_unlabelled=True": "--skip-unlabelled",
    "groups=[]": "--no-groups",
    "instance_labels=True": "--instance-labels",
    "model=mi.MIOrdinal()": "--model ordinal_mean",
    "find_states": "mi-prob states",
    "such as MIRegression": "such as regression_prototypes or regression_mean",
}
_KEYWORDS = (
    "bag|labels?|event|exposure|trials|instance_id|covariates|drop|nominal|groups|features|coordinates|slide|"
    "sep|decimal|encoding|skip_rows|sheet|dataset|ridge|cv|pos_label|inference|trusted|"
    "censored|event_value|thousands|labels_options|reference|tile_size|scale"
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

"""The `mi-prob` command."""

from __future__ import annotations

import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

from mi_prob.cli.arguments import build_parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = build_parser()
    options = parser.parse_args(argv)
    if options.command is None:
        parser.print_help()
        return 0
    # Imported only now, so that help is instant.
    from mi_prob.cli import commands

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


def _with_flags(message: str) -> str:
    """The library's messages name keyword arguments; the command's users need its flags."""
    keywords = "bag|label|instance_id|covariates|drop|nominal|sep|decimal|encoding|skip_rows|sheet|ridge|cv|pos_label"
    message = message.replace("header=False", "--no-header")
    return re.sub(
        rf"\b({keywords})=(?:\[([^\]]*)\]|('[^']*'|\d+))?",
        lambda match: f"--{match[1].replace('_', '-')} {match[2] or match[3] or ''}".rstrip(),
        message,
    )

"""The entry point: parse, run one command, and turn whatever happens into an exit status."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from .arguments import make_parser
from .messages import describe_error, one_line_warnings, tell

_MODULES = {name: f".{name}_command" for name in ("fit", "predict", "summarize", "compare")}
_MISTAKE, _INTERRUPTED, _BROKEN_PIPE = 1, 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run `jaxreg` with these arguments, or else as this process's own command.

    Only then does it touch what belongs to the whole process, such as the garbage collector.
    """
    if argv is not None:
        return _run(argv, own_process=False)
    for stream, errors in (sys.stdin, "replace"), (sys.stdout, "backslashreplace"):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=errors)
    status = _run(sys.argv[1:], own_process=True)
    try:
        sys.stdout.flush()
    except OSError:  # Python would try once more on leaving, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def _run(argv: Sequence[str], own_process: bool) -> int:
    try:
        args = make_parser().parse_args(argv)
        with one_line_warnings():
            if own_process:
                _prepare(args.command)
            import_module(_MODULES[args.command], __package__).run(args)
        sys.stdout.flush()
    except SystemExit as stop:  # From --help, or a mistake in the arguments.
        return int(stop.code or 0)
    except KeyboardInterrupt:
        print(file=sys.stderr, end="\n" * sys.stderr.isatty())  # After the terminal's own ^C.
        tell("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        return _BROKEN_PIPE
    except Exception as error:
        if os.environ.get("JAXREG_TRACEBACK"):
            raise
        tell(f"error: {describe_error(error)}")
        return _MISTAKE
    return 0


def _prepare(command: str) -> None:
    gc.disable()  # Imports make many objects that all stay, so it is no use to search among them.
    import_module(_MODULES[command], __package__)
    gc.freeze()
    gc.enable()

"""The `graphkt` command. Results go to standard output; progress and notes to standard error."""

import atexit
import gc
import os
import re
import shlex
import sys
from contextlib import suppress
from typing import NoReturn

from graphkt.cli.app import app
from graphkt.errors import GraphKTError, Option

_PARTIAL_COLLECTIONS = 200  # before a full one; more than the imports trigger
_ALLOCATION_FAILURE = re.compile("out of memory|not enough memory|can't allocate memory|bad_alloc")
# The flag for `False`, by keyword. Any other keyword's `False` means "no such column".
_NEGATIVE_FLAGS = {"dayfirst": "--monthfirst", "skip_first": "--keep-first"}


def format_error(error: GraphKTError) -> str:
    """Return the message and hints of `error`, with keywords spelled as command-line options."""
    hints = [hint.render(_format_option) for hint in error.hints if not hint.is_python_only]
    return " ".join([error.message, *hints])


def _format_option(option: Option) -> str:
    flag, value = f"--{option.name.replace('_', '-')}", option.value
    if value is False:
        return _NEGATIVE_FLAGS.get(option.name, f"{flag} none")
    if value is True or value is ...:
        return flag
    values = value if isinstance(value, list | tuple) else [value]
    return " ".join(f"{flag} {_quote_argument(str(item))}" for item in values)


def _quote_argument(text: str) -> str:
    """Return `text` as one shell word. Double quotes are preferred: they work on Windows."""
    if re.fullmatch(r"[\w./-]+", text):
        return text
    return shlex.quote(text) if re.search(r'["$`\\!]', text) else f'"{text}"'


def main() -> None:
    """Run the command line. A user error prints one line and exits with status 1."""
    _reduce_garbage_collection()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding="utf-8")  # ids may be in any script, whatever the locale
    try:
        app(prog_name="graphkt")
    except GraphKTError as error:
        _exit_with_error(format_error(error))
    except OSError as error:
        _exit_with_error(str(error))
    except (MemoryError, RuntimeError) as error:
        # NumPy and Arrow raise a `MemoryError`. Torch raises a `RuntimeError`, on a CPU or a GPU.
        if not (isinstance(error, MemoryError) or _ALLOCATION_FAILURE.search(str(error))):
            raise
        detail = str(error).partition("\n")[0] or type(error).__name__
        _exit_with_error(f"out of memory ({detail}). Use a smaller file, or more memory.")
    finally:
        _detach_broken_pipes()


def _exit_with_error(message: str) -> NoReturn:
    with suppress(OSError):
        print(f"error: {message}", file=sys.stderr)
    raise SystemExit(1) from None


def _reduce_garbage_collection() -> None:
    """Postpone full collections. Scanning the libraries' objects for cycles, at import and again at
    exit, would take a third of a short command's time."""
    threshold0, threshold1, _ = gc.get_threshold()
    gc.set_threshold(threshold0, threshold1, _PARTIAL_COLLECTIONS)
    atexit.register(_freeze_objects_at_exit)


def _freeze_objects_at_exit() -> None:
    if "triton" not in sys.modules:  # its bindings would report frozen objects as leaks
        gc.freeze()


def _detach_broken_pipes() -> None:
    """Redirect broken pipes, or Python's final flush would fail a command that has succeeded."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())

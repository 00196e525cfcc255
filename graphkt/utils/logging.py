"""Progress messages: INFO records of the `graphkt` logger if the application has configured
logging, and otherwise flushed lines on standard error."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from graphkt.arguments import checked
from graphkt.utils.distributed import is_main_process

_logger = logging.getLogger("graphkt")
_is_quiet = ContextVar("is_quiet", default=False)


def log_info(line: str) -> None:
    """Log `line` at level INFO, or print it to standard error if logging is not configured."""
    if _is_quiet.get():
        return
    # Checked at each call, because an application may configure logging after its imports.
    if _is_configured():
        _logger.info(line, stacklevel=2)
    elif not _is_info_disabled():
        # A closed pipe, as after `| head`, must not abort the computation.
        with suppress(OSError):
            print(line, file=sys.stderr, flush=True)


def _is_configured() -> bool:
    """Return whether the application has configured logging.

    A library that calls `logging.debug`, as PyG's loaders do, leaves a default handler on the root
    logger. That handler is ignored, since it would drop every INFO record.
    """
    root = logging.getLogger()
    if _logger.handlers or not _logger.propagate or root.level != logging.WARNING:
        return _logger.hasHandlers()
    return not all(map(_is_default_handler, root.handlers))


def _is_default_handler(handler: logging.Handler) -> bool:
    has_basic_format = getattr(handler.formatter, "_fmt", None) == logging.BASIC_FORMAT
    return has_basic_format and getattr(handler, "stream", None) is sys.stderr


def _is_info_disabled() -> bool:
    """Return whether INFO is disabled. The root's level is ignored, since it defaults to
    WARNING."""
    return (
        _logger.disabled or _logger.level > logging.INFO or _logger.manager.disable >= logging.INFO
    )


@checked
def set_verbose(verbose: bool) -> None:
    """Enable or disable progress messages, by setting the level of the `graphkt` logger."""
    _logger.setLevel(logging.INFO if verbose else logging.WARNING)


@contextmanager
def quiet() -> Iterator[None]:
    """Suppress progress messages inside this block. Other threads are not affected."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


class ThrottledLogger:
    """Logs at most one line every `interval_seconds`, and drops the others."""

    def __init__(self, interval_seconds: float) -> None:
        self.interval_seconds = interval_seconds
        self.last_log_time = time.perf_counter()

    def log_info(self, line: str) -> None:
        if time.perf_counter() >= self.last_log_time + self.interval_seconds:
            log_info(line)
            self.last_log_time = time.perf_counter()


def format_count(value: int, noun: str) -> str:
    """Return `value` with `noun` in the singular or plural, such as "1,200 rows"."""
    return f"{value:,} {noun}{'' if value == 1 else 's'}"


if not is_main_process() and _logger.level < logging.WARNING:
    set_verbose(False)

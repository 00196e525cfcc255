"""Time and peak memory of a block, on Linux, with nothing but the standard library."""

import json
import re
import time
from contextlib import contextmanager
from pathlib import Path


def read_memory_mb(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


@contextmanager
def measure_usage(repeat_count=1):
    """Yield a dict that gets, on exit, `seconds` per repeat, and the process's peak memory:
    `peak_mb` in total and `added_mb` above the initial value."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak resident set size
    usage, initial_mb, start = {}, read_memory_mb("VmRSS"), time.perf_counter()
    yield usage
    usage["seconds"] = (time.perf_counter() - start) / repeat_count
    usage["peak_mb"] = read_memory_mb("VmHWM")
    usage["added_mb"] = usage["peak_mb"] - initial_mb


def print_result(usage, **metrics):
    print(json.dumps(usage | metrics), flush=True)

"""Time examples/pebg_dkt.py on ASSIST09's raw file, as a whole process. Run on an idle machine."""

import gzip
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import HERE, describe_machine, parse_arguments


def time_example(raw_path):
    """Return the wall time in seconds, DKT's epoch count and the test AUC of one run."""
    with tempfile.TemporaryDirectory() as cache:  # empty, so that the raw file is parsed
        environment = os.environ | {"GRAPHKT_DATA": cache}
        command = [sys.executable, HERE.parent / "examples/pebg_dkt.py", "--data", raw_path]
        start = time.perf_counter()
        run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
    if run.returncode:
        raise SystemExit(run.stderr[-3000:])
    epoch_count = len(re.findall(r"DKT: epoch \d+, loss", run.stderr))
    return seconds, epoch_count, re.search(r"AUC\s+([\d.]+)", run.stdout)[1]


runs_option = {"type": int, "default": 3, "help": "the fastest is reported; the first may compile"}
arguments = parse_arguments(__doc__, [], runs=runs_option)
print(describe_machine())
source_directory = arguments.data / "assist09/full"
with tempfile.TemporaryDirectory() as directory:
    raw_path = Path(directory, "raw.csv")
    raw_path.write_bytes(gzip.decompress(next(source_directory.glob("*.gz")).read_bytes()))
    shutil.copy(source_directory / "test_students.txt", directory)
    seconds, epoch_count, auc = min(time_example(raw_path) for _ in range(arguments.runs))
print(f"main job: {seconds:.1f} s, {epoch_count} epochs of DKT, AUC {auc}")

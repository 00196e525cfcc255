"""Time the README's first example in a new process, with a cold and then a warm kernel cache."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

readme = Path(__file__).parent.with_name("README.md").read_text("utf-8")
example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
with tempfile.TemporaryDirectory() as directory:
    environment = os.environ | {"NUMBA_CACHE_DIR": directory}
    for run in ("first run", "second run"):
        start = time.perf_counter()
        command = [sys.executable, "-c", example]
        subprocess.run(command, cwd=directory, env=environment, check=True, capture_output=True)
        print(f"{run:12}{time.perf_counter() - start:6.1f} s", flush=True)

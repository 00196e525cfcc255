"""The stages that run pytest, which is killed at its deadline. Nothing here imports torch."""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[2]
MAX_RESTARTS = 100
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def list_gpu_test_files():
    """List only the files with GPU tests, since others may import packages that are missing."""
    files = sorted(ROOT.glob("tests/**/test_*.py"))
    return tuple(file for file in files if "mark.gpu" in file.read_text("utf-8"))


@dataclass(frozen=True)
class Stage:
    name: str
    files: tuple[Path, ...]
    keywords: str
    time_fraction: float
    timeout: float  # seconds for one test, after which its process is replaced

    def build_options(self, worker_count, keywords=None):
        return [
            *self.files,
            *("-m", "gpu"),
            *("-k", f"({self.keywords}) and ({keywords})" if keywords else self.keywords),
            *("-n", worker_count),
            *("-o", f"faulthandler_timeout={self.timeout}"),
        ]


STAGES = {
    stage.name: stage
    for stage in (
        Stage("tests", list_gpu_test_files(), "not model_checks", time_fraction=0.4, timeout=150),
        Stage("checks", list_gpu_test_files(), "model_checks", time_fraction=0.3, timeout=200),
    )
}


@dataclass(frozen=True)
class Result:
    name: str
    exit_code: int | None  # None if pytest was killed
    seconds: float
    tests: dict[str, dict]  # each has an `outcome`, and a `message` if it failed
    log: Path

    def select_tests(self, outcome):
        return {name: test for name, test in self.tests.items() if test["outcome"] == outcome}

    @property
    def is_ok(self):
        is_complete = self.exit_code == 0 and not self.select_tests("unfinished")
        return is_complete and bool(self.select_tests("passed")) and not self.select_tests("failed")


def build_environment(temp_directory):
    paths = [ROOT, ROOT / "benchmarks", ROOT / "tests/support", os.environ.get("PYTHONPATH")]
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(str(path) for path in paths if path),
        "PYTHONUNBUFFERED": "1",
        "PYTHONUTF8": "1",
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTEST_ADDOPTS": "",
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "GRAPHKT_DATA": str(temp_directory / "data"),
        **dict.fromkeys(THREAD_VARIABLES, "1"),
    }


def kill_process_tree(process):
    if process.poll() is None:
        parent = psutil.Process(process.pid)
        for member in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                member.kill()


def run_until(deadline, command, variables, log_path):
    """Run `command` and return its exit code, or None if it was killed at `deadline`."""
    with log_path.open("wb") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            cwd=ROOT,
            env=variables,
        )
    try:
        return process.wait(max(deadline - time.monotonic(), 0))
    except subprocess.TimeoutExpired:
        return None
    finally:
        kill_process_tree(process)  # without waiting: a hung driver may never let it exit


def run_stage(name, options, timeout, variables, temp_directory, output_directory):
    start = time.monotonic()
    records_path, log_path = temp_directory / f"{name}.jsonl", output_directory / f"{name}.log"
    records_path.touch()
    command = [
        *(sys.executable, "-m", "pytest", "-v", "--tb=short", "--durations=10"),
        *("-p", "xdist.plugin", "-p", "gpu_check.recording", "-p", "no:cacheprovider"),
        *(f"--records={records_path}", f"--basetemp={temp_directory / name}"),
        *(f"--max-worker-restart={MAX_RESTARTS}", "--maxschedchunk=1"),
        *("-o", "faulthandler_exit_on_timeout=true", "--continue-on-collection-errors"),
        *options,
    ]
    exit_code = run_until(start + timeout, command, variables, log_path)
    tests = {}
    for line in records_path.read_text("utf-8").split("\n")[:-1]:  # the last may be truncated
        test = json.loads(line)
        if tests.get(test["name"], {}).get("outcome") != "failed":
            tests[test["name"]] = test
    if exit_code is None:  # pytest prints its tracebacks only at the end
        with log_path.open("a", encoding="utf-8") as output:
            for test in tests.values():
                if test["outcome"] == "failed":
                    print(f"\n{test['name']}\n{test['details']}", file=output)
    return Result(name, exit_code, time.monotonic() - start, tests, log_path)

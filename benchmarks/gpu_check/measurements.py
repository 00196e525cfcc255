"""Schedules the stages that need data: untimed jobs in parallel, then timed jobs one at a time."""

import json
import os
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress

from gpu_check.jobs import FIT_ROWS, list_warm_up_jobs, make_job
from gpu_check.pool import Pool, Worker
from gpu_check.stages import THREAD_VARIABLES
from gpu_check.tables import list_fallback_flags

# Each stage's fraction of the total time. `accuracy` includes the warm-up and the kernel counts.
TIME_FRACTIONS = {"accuracy": 0.45, "epochs": 0.25, "fits": 0.3}
UNTIMED_THREADS = 2  # with 1, the warm-up would not compile numba's multithreaded kernels
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


class Recorder:
    """Appends each result to rows.jsonl, and its job's output to jobs.log."""

    def __init__(self, output_directory):
        self.rows_path = output_directory / "rows.jsonl"
        self.log_path = output_directory / "jobs.log"
        self.rows_path.unlink(missing_ok=True)
        self.log_path.unlink(missing_ok=True)
        self.records = []
        self.lock = threading.Lock()
        self.start = time.monotonic()

    def record_result(self, job, result):
        output = result.pop("output")
        record = {key: job[key] for key in ("stage", "row", "column", "arguments")} | result
        lines = sorted(set(output.splitlines()))
        record["fallback_lines"] = [line for line in lines if list_fallback_flags(line)]
        record["has_compiled"] = "compiling kernels" in output
        outcome = result.get("error") or json.dumps(result["figures"])
        title = "{stage} {row} {column}".format(**job)
        line = f"{time.monotonic() - self.start:.0f} s, {title}: {outcome:.300}"
        with self.lock:
            self.records.append(record)
            with self.rows_path.open("a", encoding="utf-8") as rows:
                print(json.dumps(record), file=rows)
            with self.log_path.open("a", encoding="utf-8") as log:
                print(f"== {line}\n{output}", file=log)
            print(line, flush=True)


def get_worker_key(job):
    """Timed jobs with the same key share a process. A row of FIT_ROWS needs a fresh one."""
    if job["column"] == "peer":
        return "peer"
    return job["row"] if job["stage"] == "fits" and job["row"] in FIT_ROWS else "shared"


class Measurements:
    """`run_stage(name, deadline)` must be called for each of `stages`, in order."""

    def __init__(self, arguments, variables, worker_count, recorder):
        jobs = arguments.jobs
        self.recorder = recorder
        self.worker_count = worker_count
        self.peer_python = (
            arguments.peers / "pykt/bin/python" if arguments.peers else sys.executable
        )
        self.variables = variables | (NO_GPU if arguments.device == "cpu" else {})
        self.exit_stack = ExitStack()
        self.timed_workers = {}

        self.cpu_jobs = [job for job in jobs if job["column"] == "CPU"]
        self.gpu_jobs = [job for job in jobs if job["column"] == "GPU"]
        self.timed_jobs = [job for job in jobs if job["column"] not in ("CPU", "GPU", "kernels")]
        self.profiler_jobs = []
        if not arguments.no_warm_up:
            self.gpu_jobs[:0] = list_warm_up_jobs(self.timed_jobs)
            self.profiler_jobs = [job for job in jobs if job["column"] == "kernels"]
        if any(job["column"] == "peer" for job in jobs):
            self.timed_jobs.insert(0, make_job("epochs", "peer-data", "export", "export_peer_data"))
        stages = {job["stage"] for job in self.timed_jobs}
        if self.gpu_jobs:
            stages.add("accuracy")
        self.stages = [name for name in TIME_FRACTIONS if name in stages]

    def close(self):
        self.exit_stack.close()

    def start_worker(self, variables, python=sys.executable, module="gpu_check.ours"):
        return self.exit_stack.enter_context(closing(Worker(python, module, variables)))

    def start_timed_workers(self):
        """Start workers with the user's thread settings. They import in parallel, then idle."""
        variables = {k: v for k, v in self.variables.items() if k not in THREAD_VARIABLES}
        variables |= {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}
        for key in set(map(get_worker_key, self.timed_jobs)) - set(self.timed_workers):
            peer = (self.peer_python, "gpu_check.peer") if key == "peer" else ()
            self.timed_workers[key] = self.start_worker(variables, *peer)

    def start_pool(self, job_count, variables):
        count = max(self.worker_count * 3 // (8 if self.cpu_jobs else 4), 1)
        return closing(Pool([self.start_worker(variables) for _ in range(min(count, job_count))]))

    def run_stage(self, name, deadline):
        self.start_timed_workers()
        if name == "accuracy":
            self.run_untimed_jobs(deadline)
        else:
            self.run_timed_jobs([job for job in self.timed_jobs if job["stage"] == name], deadline)

    def run_untimed_jobs(self, deadline):
        variables = self.variables | dict.fromkeys(THREAD_VARIABLES, str(UNTIMED_THREADS))
        record_result = self.recorder.record_result
        with (
            self.start_pool(len(self.cpu_jobs), variables | NO_GPU) as cpu_pool,
            self.start_pool(len(self.gpu_jobs), variables) as gpu_pool,
        ):
            cpu_results = cpu_pool.submit_jobs(self.cpu_jobs, deadline, record_result)
            # A process that has run the profiler launches kernels more slowly from then on.
            for jobs in (self.gpu_jobs, self.profiler_jobs):
                list(gpu_pool.submit_jobs(jobs, deadline, record_result))
            list(cpu_results)

    def run_timed_jobs(self, jobs, deadline):
        for worker in self.timed_workers.values():
            with suppress(OSError):  # the worker's first job reports it
                if worker.process:
                    worker.wait_until_ready(deadline)
        for job in jobs:
            worker = self.timed_workers[get_worker_key(job)]
            self.recorder.record_result(job, worker.run_job(job, deadline))

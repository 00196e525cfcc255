"""Runs jobs in worker processes, with a timeout for each. Nothing here imports torch."""

import json
import select
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue

from gpu_check.stages import ROOT, kill_process_tree

EXIT_TIMEOUT = 2


class Worker:
    """A process that imports `module` at once. After a crash or a timeout, the next job starts
    another."""

    def __init__(self, python, module, variables):
        self.command = [str(python), "-m", "gpu_check.worker", module]
        self.variables = variables
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.start_process()

    def start_process(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self.log}
        self.process = subprocess.Popen(
            self.command, bufsize=0, cwd=ROOT, env=self.variables, **pipes
        )
        self.is_ready = False

    def stop_process(self):
        if self.process:
            kill_process_tree(self.process)
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(EXIT_TIMEOUT)
            self.process.stdin.close()
            self.process.stdout.close()
            self.process = None

    def close(self):
        self.stop_process()
        self.log.close()

    def read_result(self, deadline):
        seconds = max(deadline - time.monotonic(), 0)
        if not select.select([self.process.stdout], [], [], seconds)[0]:
            raise TimeoutError(f"no result within {seconds:.0f} s")
        if not (line := self.process.stdout.readline()):
            raise ChildProcessError("the worker process exited")
        return json.loads(line)

    def wait_until_ready(self, deadline):
        if not self.process:
            self.start_process()
        if not self.is_ready:
            self.read_result(deadline)
            self.is_ready = True

    def run_job(self, job, deadline):
        """The job's `figures` or `error`, and its `output`."""
        if time.monotonic() >= deadline:
            return {"error": "not started before the stage's deadline", "output": ""}
        try:
            self.wait_until_ready(deadline)
            timeout = min(job["timeout"], deadline - time.monotonic())
            self.process.stdin.write(json.dumps(job | {"timeout": timeout}).encode() + b"\n")
            result = self.read_result(time.monotonic() + timeout)
        except OSError as error:
            result = {"error": f"{type(error).__name__}: {error}", "is_fatal": True}
        if result.pop("is_fatal", False):
            self.stop_process()
        # The process shares the file offset, so its next output starts the file again.
        self.log.seek(0)
        output = self.log.read().decode("utf-8", "replace")
        self.log.seek(0)
        self.log.truncate()
        return result | {"output": output}


class Pool:
    """Runs jobs in parallel, each in the first idle one of `workers`."""

    def __init__(self, workers):
        self.workers = workers
        self.idle_workers = SimpleQueue()
        for worker in workers:
            self.idle_workers.put(worker)
        self.executor = ThreadPoolExecutor(max(len(workers), 1))

    def submit_jobs(self, jobs, deadline, record_result):
        """An iterator that is exhausted once `record_result(job, result)` has run for all."""

        def run_job(job):
            worker = self.idle_workers.get()
            try:
                record_result(job, worker.run_job(job, deadline))
            finally:
                self.idle_workers.put(worker)

        return self.executor.map(run_job, jobs)

    def close(self):
        self.executor.shutdown(wait=False, cancel_futures=True)
        for worker in self.workers:
            worker.stop_process()

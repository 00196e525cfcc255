"""A pytest plugin: records each outcome immediately, and restarts a worker after a CUDA error."""

import json
import os
import sys
from pathlib import Path


def pytest_addoption(parser):
    parser.addoption("--records", type=Path)


def pytest_configure(config):
    is_worker = hasattr(config, "workerinput")
    config.pluginmanager.register(Watchdog() if is_worker else Recorder(config.option.records))


class Watchdog:
    def pytest_runtest_logfinish(self):
        """After an illegal access or a failed device assertion, every CUDA call fails."""
        torch = sys.modules.get("torch")
        if torch and torch.cuda.is_initialized():
            try:
                torch.cuda.synchronize()
            except RuntimeError as error:
                print(error, file=sys.stderr, flush=True)
                os._exit(1)


class Recorder:
    def __init__(self, file):
        self.file = file
        self.has_recorded_ids = False

    def write_record(self, name, outcome, **fields):
        with self.file.open("a", encoding="utf-8") as records:
            print(json.dumps({"name": name, "outcome": outcome, **fields}), file=records)

    def pytest_xdist_node_collection_finished(self, ids):
        for name in () if self.has_recorded_ids else ids:
            self.write_record(name, "unfinished")
        self.has_recorded_ids = True

    def pytest_collectreport(self, report):
        if report.failed:
            self.pytest_runtest_logreport(report)

    def pytest_runtest_logreport(self, report):
        if report.failed:
            details = report.longreprtext
            crash = getattr(report.longrepr, "reprcrash", None)
            message = details.strip().splitlines()[-1] if crash is None else crash.message
            self.write_record(report.nodeid, "failed", message=message, details=details)
        elif report.when == "call" or report.skipped:
            self.write_record(report.nodeid, report.outcome)

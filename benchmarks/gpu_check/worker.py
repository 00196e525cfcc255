"""Imports the module that the first argument names, then calls its functions: one JSON job per
line of standard input, one JSON result per line of standard output."""

import faulthandler
import importlib
import json
import os
import sys
import traceback


def is_cuda_broken():
    """After an illegal access or a failed device assertion, every CUDA call fails."""
    torch = sys.modules.get("torch")
    try:
        if torch and torch.cuda.is_initialized():
            torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def run_job(module, job):
    # Just before the parent's timeout, so that the log shows where a job hangs.
    faulthandler.dump_traceback_later(max(job["timeout"] - 1, 1))
    try:
        return {"figures": getattr(module, job["function"])(**job["arguments"])}
    except Exception as error:
        traceback.print_exc()
        return {"error": f"{type(error).__name__}: {error}", "is_fatal": is_cuda_broken()}
    finally:
        faulthandler.cancel_dump_traceback_later()


def main():
    faulthandler.enable()
    results = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a job prints goes to the log
    module = importlib.import_module(sys.argv[1])
    print("{}", file=results)
    for line in sys.stdin:
        print(json.dumps(run_job(module, json.loads(line)), default=float), file=results)


if __name__ == "__main__":
    main()

"""The rank of this process in a distributed job, such as torchrun's. It does not import torch."""

import os
import sys

_JOB_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def is_distributed_job() -> bool:
    """Return whether the environment describes a job of several processes.

    All of `_JOB_VARIABLES` must be set, since other programs also set RANK or WORLD_SIZE.
    """
    is_complete = all(name in os.environ for name in _JOB_VARIABLES)
    return is_complete and int(os.environ["WORLD_SIZE"]) > 1


def is_main_process() -> bool:
    """Return whether this process has rank 0, or is not part of a distributed job."""
    if is_distributed_job():
        return int(os.environ["RANK"]) == 0
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return bool(distributed.get_rank() == 0)
    return True

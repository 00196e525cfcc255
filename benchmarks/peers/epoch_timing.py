"""The timed training loop that the padded peers share."""

import statistics
import time

import torch
from measure import measure_usage

WARM_UP_STEPS = 2


def time_training(take_step, window_count, batch_size, job):
    """Call `take_step(rows)` on shuffled batches of windows, and return the `seconds` per epoch.

    Without a `device` in `job`, that is the mean of its `epochs`, and memory is measured too. With
    one, warm-up is excluded: it is the median of the epochs after the first or, if `job` has
    `steps`, the time of that many steps scaled to an epoch.
    """
    device = job.get("device", "cpu")

    def shuffle_batches():
        return torch.randperm(window_count).to(device).split(batch_size)

    def time_steps(batches):
        start = time.perf_counter()
        for rows in batches:
            take_step(rows)
        if device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - start

    if "device" not in job:
        with measure_usage(job["epochs"]) as figures:
            for _ in range(job["epochs"]):
                time_steps(shuffle_batches())
        return figures
    if "steps" in job:
        time_steps(shuffle_batches()[:WARM_UP_STEPS])
        batches = shuffle_batches()
        timed = batches[: job["steps"]]
        return {"seconds": time_steps(timed) * len(batches) / len(timed), "steps": len(timed)}
    seconds = [time_steps(shuffle_batches()) for _ in range(job["epochs"])]
    return {"seconds": statistics.median(seconds[1:])}

"""Time graphkt and each peer on the same data, sizes and threads. Run on an idle machine."""

import gzip
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from common import HERE, describe_machine, export_split, parse_arguments, run_job

import graphkt as kt
from graphkt.features.sparse.encoder import FeatureEncoder

ATTENTION = {"dim": 64, "heads": 4, "layers": 1, "dropout": 0.2, "lr": 0.003}
# By name: the peer's environment and script, and the job's settings for both sides.
JOBS = {
    "dkt": ("pykt", "pykt_speed", {"work": "dkt", "dim": 128, "lr": 0.003, "epochs": 6}),
    "dkvmn-128x20": (
        "pykt",
        "pykt_speed",
        {"work": "dkvmn", "dim": 128, "slots": 20, "lr": 0.005, "epochs": 2},
    ),
    "dkvmn-200x50": (
        "pykt",
        "pykt_speed",
        {"work": "dkvmn", "dim": 200, "slots": 50, "lr": 0.005, "epochs": 1},
    ),
    "akt": ("pykt", "pykt_speed", ATTENTION | {"work": "akt", "epochs": 1}),
    "sakt": ("pykt", "pykt_speed", ATTENTION | {"work": "sakt", "epochs": 3}),
    "simplekt": ("pykt", "pykt_speed", ATTENTION | {"work": "simplekt", "epochs": 3}),
    # The peer's epoch is 4 of its steps, which all have the same shape, scaled up.
    "gkt": (
        "pykt",
        "pykt_speed",
        {"work": "gkt", "dim": 32, "dropout": 0.2, "lr": 0.01, "epochs": 2}
        | {"device": "cpu", "steps": 4, "peer_batch_size": 16},
    ),
    "pebg": (None, None, {"work": "pebg", "epochs": 15, "lr": 0.005}),
    "bkt": ("bkt", "pybkt_speed", {"work": "bkt"}),
    "gibbs": ("fm", "fm_speed", {"work": "gibbs", "epochs": 200}),
    "deepfm": ("deepctr", "fm_speed", {"work": "deepfm", "lr": 0.005, "epochs": 20}),
    "prepare": ("pykt", "pykt_speed", {"work": "prepare"}),
}


def export_peer_data(data_directory, directory):
    export_split(data_directory, "assist09", directory / "assist09.csv")
    (directory / "raw.csv").write_bytes(
        gzip.decompress(next(data_directory.glob("assist09/full/*.gz")).read_bytes())
    )
    slam = kt.datasets.SLAM(path=data_directory / "slam")
    encoder, arrays = FeatureEncoder.fit(None, slam.train), {}
    for name, log in {"train": slam.train, "test": slam.test}.items():
        arrays[name] = encoder.build_matrix(log).indices.reshape(len(log), -1)
        arrays[f"{name}_correct"] = log.correct[log.is_target]
    np.savez(directory / "slam.npz", bounds=encoder.bounds, **arrays)


def measure_peak_flops():
    """Return the peak float32 FLOP/s of a matrix product in torch's BLAS or oneDNN."""
    a, min_seconds = torch.randn(2048, 2048), np.inf
    for x in (a, a.to_mkldnn()):
        for _ in range(8):
            start = time.perf_counter()
            torch.nn.functional.linear(x, x)
            min_seconds = min(min_seconds, time.perf_counter() - start)
    return 2 * 2048**3 / min_seconds


arguments = parse_arguments(__doc__, JOBS)
peak_flops = measure_peak_flops()
print(f"{describe_machine()}; matrix products reach {peak_flops / 1e9:.0f} GFLOP/s")
with tempfile.TemporaryDirectory() as name:
    export_peer_data(arguments.data, directory := Path(name))
    for title in arguments.jobs:
        environment, script, job = JOBS[title]
        our_command = (HERE / "speed_ours.py", arguments.data, directory)
        ours = run_job(*our_command, json.dumps(job))
        if script is None:
            peer = run_job(*our_command, json.dumps(job | {"all_pairs": True}))
        else:
            peer = run_job(
                HERE / f"peers/{script}.py",
                directory,
                json.dumps(job),
                python=arguments.peers / environment / "bin/python",
            )
        print(f"\n{title}: {peer['seconds'] / ours['seconds']:.1f} times as fast")
        if "operations" in ours:
            ours["fraction_of_peak_flops"] = ours.pop("operations") / ours["seconds"] / peak_flops
        for side, metrics in {"graphkt": ours, "peer": peer}.items():
            print(
                f"  {side:8}",
                ", ".join(
                    f"{key} {value:.{4 if abs(value) < 20 else 0}f}"
                    for key, value in metrics.items()
                ),
                flush=True,
            )

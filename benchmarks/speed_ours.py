"""graphkt's side of one job of speed.py. A warm-up run excludes imports from the timing."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from common import load_benchmark_split
from peers.all_pairs_pebg import pretrain
from peers.measure import measure_usage, print_result
from sklearn.base import clone

import graphkt as kt
from graphkt.log.batches import plan_windows
from graphkt.utils import ragged

data_directory, directory, job = Path(sys.argv[1]), Path(sys.argv[2]), json.loads(sys.argv[3])
kt.set_verbose(False)
job_type, epochs, extra_metrics = job["work"], job.get("epochs", 1), {}

if job_type == "prepare":
    kt.datasets.ASSIST09(directory, path=data_directory / "assist09/excerpt")
    with measure_usage() as usage:
        train, _ = kt.datasets.ASSIST09(
            directory, force_reload=True, path=directory / "raw.csv"
        ).log.split()
        for window in plan_windows(train, 2048, 100, np.random.default_rng(0)):
            rows = ragged.concatenate_ranges(window.starts, window.stops)[1]
            tensors = torch.from_numpy(train.question[rows]), torch.from_numpy(train.correct[rows])
    print_result(usage)
    sys.exit()

if job_type in ("gibbs", "deepfm"):
    slam = kt.datasets.SLAM(path=data_directory / "slam")
    train, test = slam.train, slam.test
else:
    train, test = load_benchmark_split(data_directory, "assist09")

if job_type == "pebg":
    train, valid = train.split(0.1)
    pebg = kt.PEBG(difficulty="raw", max_epochs=1).fit(train)
    with measure_usage() as usage:
        if job.get("all_pairs"):
            answer_counts, correct_counts = torch.from_numpy(pebg.sums_[:2]).float()
            pebg.embeddings_ = pretrain(
                train.graph,
                train.graph["question"].x,
                correct_counts / answer_counts,
                epochs,
                job["lr"],
            )
        else:
            pebg = kt.PEBG(difficulty="raw").fit(train)
    print_result(usage, auc=kt.evaluate(kt.DKT(pebg).fit(train, valid), test).auc)
    sys.exit()

loop_settings = {"lr": job.get("lr"), "max_epochs": epochs, "validation": 0}
batch_size = 4608  # about as many steps per epoch as pyKT takes
dim, slots = job.get("dim", 0), job.get("slots", 0)
attention = {name: job.get(name) for name in ("heads", "layers", "dropout")}
attention |= loop_settings | {"dim": dim, "context": 200, "batch_size": batch_size}
model = {
    "akt": kt.AKT(**attention),
    "sakt": kt.SAKT(**attention),
    "simplekt": kt.SimpleKT(**attention),
    "dkt": kt.DKT("skill", dim, **loop_settings, batch_size=batch_size),
    "dkvmn": kt.DKVMN("skill", dim, slots, **loop_settings, batch_size=batch_size),
    "gkt": kt.GKT(**loop_settings),
    "deepfm": kt.DeepFM(**loop_settings),
    "gibbs": kt.FM(sweeps=epochs),
    "bkt": kt.BKT(),
}[job_type]
clone(model).fit(train.sample(40_000))
with measure_usage(epochs) as usage:
    model.fit(train)
if job_type == "bkt":
    extra_metrics["log_likelihood"] = model.log_likelihood_
if job_type in ("dkt", "dkvmn"):
    # Forward and backward: the recurrence, or the memory's read and write and the layer after.
    extra_metrics["operations"] = (
        3 * len(train) * (8 * dim * dim if job_type == "dkt" else 6 * slots * dim + 2 * dim * dim)
    )
print_result(usage, auc=kt.evaluate(model, test).auc, **extra_metrics)

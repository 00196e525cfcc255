"""Trains and scores a model in plain torch on pyKT's padded windows, for speed_recurrent.py and
gpu.py."""

import json
import sys

import numpy as np
import pandas as pd
import pykt_common as common
import torch
from epoch_timing import time_training
from measure import print_result
from sklearn.metrics import roc_auc_score

job = json.loads(sys.argv[2])
device = job.get("device", "cpu")
frame = pd.read_csv(sys.argv[1], dtype={"skills": str})
questions = pd.factorize(frame["question"])[0]
torch.manual_seed(0)


def build_tensors(skills, part, stride):
    rows = np.flatnonzero(frame["part"] == part)
    windows = [
        (rows[indices], first) for indices, first in common.split_windows(frame.iloc[rows], stride)
    ]
    columns = (questions, skills, frame["correct"].to_numpy())
    padded = [common.pad(values, windows, common.WINDOW) for values in columns]
    padded.append(common.build_score_mask(windows, common.WINDOW))
    return [torch.from_numpy(values).to(device) for values in padded]


def train_and_score(model, skills, batch_size, weight_decay=0.0, clip=None):
    """`model(questions, skills, answers)` must return the probabilities of answers 2 to 200."""
    q, c, r, mask = build_tensors(skills, "train", common.WINDOW)
    model.to(device)
    batch_size = job.get("peer_batch_size", batch_size)
    optimizer = torch.optim.Adam(model.parameters(), job["lr"], weight_decay=weight_decay)

    def take_step(rows):
        is_scored = mask[rows, 1:]
        probabilities = model(q[rows], c[rows], r[rows])[is_scored]
        optimizer.zero_grad()
        torch.nn.BCELoss()(probabilities, r[rows, 1:][is_scored].float()).backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), clip)
        optimizer.step()

    timing = time_training(take_step, len(q), batch_size, job)
    if "steps" in job:  # the model is not trained, so it has no AUC
        print_result(timing)
        return

    q, c, r, mask = build_tensors(skills, "scored", common.WINDOW // 2)
    model.eval()
    with torch.no_grad():
        batches = torch.arange(len(q), device=device).split(batch_size)
        probabilities = torch.cat([model(q[rows], c[rows], r[rows]) for rows in batches])
    print_result(
        timing, auc=roc_auc_score(r[:, 1:][mask[:, 1:]].cpu(), probabilities[mask[:, 1:]].cpu())
    )

"""Trains one of pyKT's models on an exported log, and prints a line of JSON.

    python pykt_accuracy.py LOG.csv akt '{"dim": 64, "lr": 0.002, "dropout": 0.1}'

Batches hold windows of similar length, which is several times faster than pyKT's loader.
"""

import contextlib
import copy
import json
import sys
import time

import numpy as np
import pandas as pd
import pykt_common as common
import torch
from pykt.models.akt import AKT
from pykt.models.iekt import IEKT
from sklearn.metrics import roc_auc_score

path, name, settings = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
torch.manual_seed(settings.get("seed", 0))
rng = np.random.default_rng(settings.get("seed", 0))
frame = pd.read_csv(path, dtype={"student": str, "question": str, "skills": str})
question = pd.factorize(frame["question"])[0] + 1  # 0 is padding
skill_set = pd.factorize(frame["skills"].fillna(""))[0]
tags = frame["skills"].fillna("").str.split(";", expand=True).to_numpy()
skills = pd.factorize(tags.ravel())[0].reshape(tags.shape)
correct = frame["correct"].to_numpy()
dim, dropout = settings["dim"], settings["dropout"]

with contextlib.redirect_stdout(sys.stderr):
    if name == "akt":
        model = AKT(
            skill_set.max() + 1,
            question.max(),
            dim,
            settings.get("blocks", 1),
            dropout,
            d_ff=2 * dim,
            final_fc_dim=128,
            num_attn_heads=4,
            l2=settings.get("l2", 1e-5),
        )
    elif name == "gkt":
        model = common.build_gkt(frame, skill_set, dim, dropout)
    else:
        model = IEKT(question.max() + 1, skills.max() + 1, dim, skills.shape[1], dropout=dropout)
network = model.model if name == "iekt" else model


def run_batch(batch, is_training):
    """Return the loss of `batch` if `is_training`, or else its scored labels and predictions."""
    length = max(len(rows) for rows, _ in batch)
    q, c, skill_ids, r = (
        torch.from_numpy(common.pad(values, batch, length))
        for values in (question, skill_set, skills, correct)
    )
    mask = torch.from_numpy(common.build_score_mask(batch, length))
    if name == "akt":
        probability, penalty = model(c, r, q)
        if is_training:
            return (
                torch.nn.functional.binary_cross_entropy(probability[mask], r[mask].float())
                + penalty
            )
        return r[mask], probability[mask]
    if name == "gkt":
        labels, probability = r[mask], model(c, r)[mask[:, 1:]]
        if is_training:
            return torch.nn.functional.binary_cross_entropy(probability, labels.float())
        return labels, probability
    data = {"cq": q, "cc": skill_ids, "cr": r.float(), "qseqs": q[:, 1:]}
    if is_training:
        return model.train_one_step(data, process=False)[1]
    return r[mask], model.predict_one_step(data, process=False)[mask[:, 1:]]


def build_batches(part, stride):
    rows = np.flatnonzero(frame["part"] == part)
    windows = [
        (rows[indices], first) for indices, first in common.split_windows(frame.iloc[rows], stride)
    ]
    windows.sort(key=lambda window: len(window[0]) * rng.uniform(0.8, 1.2))
    batches, answer_count = [[]], 0
    for window in windows:
        if answer_count >= settings.get("batch", 2048):
            batches, answer_count = [*batches, []], 0
        batches[-1].append(window)
        answer_count += len(window[0])
    return [batches[i] for i in rng.permutation(len(batches))]


@torch.no_grad()
def compute_auc(part):
    network.eval()
    labels, probabilities = zip(
        *(run_batch(b, False) for b in build_batches(part, 100)), strict=True
    )
    return roc_auc_score(torch.cat(labels), torch.cat(probabilities))


optimizer = torch.optim.Adam(model.parameters(), settings["lr"])
best_auc, best_epoch, start = 0.0, 0, time.process_time()
for epoch in range(1, 41):
    network.train()
    for batch in build_batches("train", common.WINDOW):
        optimizer.zero_grad()
        run_batch(batch, True).backward()
        optimizer.step()
    score = compute_auc("valid")
    print(f"epoch {epoch}: {score:.4f}, {time.process_time() - start:.0f} s", file=sys.stderr)
    if score > best_auc:
        best_auc, best_epoch, weights = score, epoch, copy.deepcopy(model.state_dict())
    elif epoch >= best_epoch + 2:
        break
seconds = time.process_time() - start
model.load_state_dict(weights)
result = {
    "valid_auc": best_auc,
    "test_auc": compute_auc("test"),
    "epochs": epoch,
    "cpu_seconds": seconds,
}
print(json.dumps({"data": path, "model": name, **settings, **result}))

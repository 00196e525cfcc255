"""pyKT's models on its own padded windows and loss, and its preparation of ASSIST09."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pykt_common as common
import torch
from epoch_timing import time_training
from measure import measure_usage, print_result
from padded_simplekt import SimpleKT
from pykt.datasets import data_loader
from pykt.models.akt import AKT
from pykt.models.dkt import DKT
from pykt.models.dkvmn import DKVMN
from pykt.models.sakt import SAKT
from pykt.models.train_model import model_forward
from pykt.preprocess import assist2009_preprocess, split_datasets
from sklearn.metrics import roc_auc_score

directory, job = Path(sys.argv[1]), json.loads(sys.argv[2])

if job["work"] == "prepare":
    # pyKT's loader creates CUDA tensors even without a GPU.
    data_loader.LongTensor, data_loader.FloatTensor = torch.LongTensor, torch.FloatTensor
    with tempfile.TemporaryDirectory() as output_directory, measure_usage() as usage:
        Path(output_directory, "config.json").touch()
        assist2009_preprocess.read_data_from_csv(
            directory / "raw.csv", f"{output_directory}/data.txt"
        )
        split_datasets.main(
            output_directory,
            f"{output_directory}/data.txt",
            "assist2009",
            f"{output_directory}/config.json",
        )
        data = data_loader.KTDataset(
            f"{output_directory}/train_valid_sequences.csv", ["questions", "concepts"], {0, 1, 2, 3}
        )
        list(torch.utils.data.DataLoader(data, 64))
    print_result(usage)
    sys.exit()

torch.manual_seed(0)
frame = pd.read_csv(directory / "assist09.csv")
skill, correct = pd.factorize(frame["skills"])[0], frame["correct"].to_numpy(np.float32)
question = pd.factorize(frame["question"])[0]
job_type, skill_count, dim = job["work"], skill.max() + 1, job["dim"]
device = job.get("device", "cpu")


def build_akt(heads, layers, dropout):
    sizes = {"d_ff": 2 * dim, "final_fc_dim": 2 * dim, "num_attn_heads": heads}
    network = AKT(skill_count, question.max() + 1, dim, layers, dropout, **sizes)
    # pyKT hard-codes a width of 256 for the last hidden layer.
    network.out[3], network.out[6] = torch.nn.Linear(2 * dim, dim), torch.nn.Linear(dim, 1)
    return network


attention = [job.get(name) for name in ("heads", "layers", "dropout")]
model = {
    "dkt": lambda: DKT(skill_count, dim),
    "dkvmn": lambda: DKVMN(skill_count, dim, job["slots"]),
    "gkt": lambda: common.build_gkt(frame, skill, dim, job["dropout"]),
    "akt": lambda: build_akt(*attention),
    "sakt": lambda: SAKT(
        skill_count, common.WINDOW, dim, job["heads"], job["dropout"], job["layers"]
    ),
    "simplekt": lambda: SimpleKT(skill_count, question.max() + 1, common.WINDOW, dim, *attention),
}[job_type]().to(device)


def build_tensors(rows, stride):
    windows = [
        (rows[indices], first) for indices, first in common.split_windows(frame.iloc[rows], stride)
    ]
    padded = [common.pad(values, windows, common.WINDOW) for values in (question, skill, correct)]
    padded.append(common.build_score_mask(windows, common.WINDOW))
    return [torch.from_numpy(values).to(device) for values in padded]


def predict_windows(q, c, r):
    """Return the probabilities of each window's answers, excluding the first."""
    if job_type == "dkt":
        return model(c, r.long())[:, :-1].gather(2, c[:, 1:, None])[..., 0]
    if job_type == "sakt":
        return model(c[:, :-1], r[:, :-1].long(), c[:, 1:])
    if job_type == "dkvmn":
        return model(c, r.long())[:, 1:]
    output = model(c, r.long(), q)
    return (output[0] if job_type == "akt" else output)[:, 1:]


def compute_loss(q, c, r, mask):
    is_scored = mask[:, 1:]
    if job_type == "simplekt":
        return torch.nn.BCELoss()(predict_windows(q, c, r)[is_scored], r[:, 1:][is_scored])
    batch = {"masks": is_scored, "smasks": is_scored}
    for name, values in {"q": q, "c": c, "r": r, "t": c}.items():
        batch |= {f"{name}seqs": values[:, :-1], f"shft_{name}seqs": values[:, 1:]}
    return model_forward(model, batch)


q, c, r, mask = build_tensors(np.flatnonzero(frame["part"] != "test"), common.WINDOW)
optimizer = torch.optim.Adam(model.parameters(), job["lr"])


def take_step(rows):
    optimizer.zero_grad()
    compute_loss(q[rows], c[rows], r[rows], mask[rows]).backward()
    optimizer.step()


usage = time_training(take_step, len(c), job.get("peer_batch_size", 64), job)
if job_type == "gkt":  # only a few steps were taken; gkt.py compares the AUCs
    print_result(usage)
    sys.exit()

q, c, r, mask = build_tensors(np.flatnonzero(frame["part"] == "test"), 100)
model.eval()
with torch.no_grad():
    batches = torch.arange(len(c), device=device).split(8 if device == "cpu" else 64)
    probabilities = torch.cat([predict_windows(q[rows], c[rows], r[rows]) for rows in batches])
print_result(
    usage, auc=roc_auc_score(r[:, 1:][mask[:, 1:]].cpu(), probabilities[mask[:, 1:]].cpu())
)

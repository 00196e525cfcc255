"""Imports pyKT in its own environment, and splits an exported log into its windows."""

import sys
from unittest.mock import MagicMock

import numpy as np
import pandas as pd

# pyKT imports these at the top of files that never use them here.
for module_name in ("turtle", "wandb", "wandb.apis", "wandb.apis.public", "yaml"):
    sys.modules[module_name] = MagicMock()

WINDOW = 200


def split_windows(frame: pd.DataFrame, stride: int = WINDOW) -> list[tuple[np.ndarray, int]]:
    """Return each window's row indices, and the position of its first scored answer.

    A `stride` below WINDOW gives context to a window's first scored answers. Each is scored once.
    """
    windows = []
    for rows in frame.groupby("student", sort=False).indices.values():
        overlap = WINDOW - stride
        for start in range(0, max(len(rows) - overlap, 1), stride):
            windows.append((rows[start : start + WINDOW], max(overlap, 1) if start else 1))
    return [(rows, first) for rows, first in windows if len(rows) > first]


def pad(values: np.ndarray, batch: list[tuple[np.ndarray, int]], length: int) -> np.ndarray:
    padded = np.zeros((len(batch), length, *values.shape[1:]), values.dtype)
    for i, (rows, _) in enumerate(batch):
        padded[i, : len(rows)] = values[rows]
    return padded


def build_score_mask(batch: list[tuple[np.ndarray, int]], length: int) -> np.ndarray:
    position = np.arange(length)
    return np.stack([(position >= first) & (position < len(rows)) for rows, first in batch])


def build_gkt(frame: pd.DataFrame, skill: np.ndarray, dim: int, dropout: float):
    """Return pyKT's GKT on its transition graph of the training answers."""
    from pykt.models.gkt import GKT
    from pykt.models.gkt_utils import build_transition_graph

    training = frame.assign(concepts=skill.astype(str))[frame["part"] == "train"]
    histories = training.groupby("student")["concepts"].agg(",".join).to_frame()
    graph = build_transition_graph(histories, skill.max() + 1)
    return GKT(skill.max() + 1, dim, dim, "transition", graph, dropout)

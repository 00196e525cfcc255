"""Pre-train GraphKT and LogisticKT on simulated courses, and write the weights that ship."""

import argparse
from pathlib import Path

from graphkt import storage
from graphkt.features.dense import pretrained
from graphkt.pretraining.dataset import PretrainingDataset
from graphkt.pretraining.train import train_prior

parser = argparse.ArgumentParser("python -m graphkt.pretraining", description=__doc__)
parser.add_argument(
    "out", type=Path, help=f"the packaged file is features/dense/{pretrained.WEIGHTS_PATH.name}"
)
# Longer training fits the simulator better, and real validation students slightly worse.
parser.add_argument("--courses", type=int, default=2400)
parser.add_argument("--epochs", type=int, default=2)
parser.add_argument("--seed", type=int, default=0)
arguments = parser.parse_args()
examples = PretrainingDataset.simulate(arguments.courses, arguments.seed)
prior = train_prior(examples, arguments.epochs, arguments.seed)
storage.write_object(arguments.out, "prior", prior)

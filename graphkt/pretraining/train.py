"""Training of the prior on a simulated dataset."""

import numpy as np
import torch
from torch import Tensor

from graphkt.embeddings.encoder import Encoder
from graphkt.features.dense.pretrained import PretrainedPrior
from graphkt.log import Log
from graphkt.nn import GraphKTHead
from graphkt.pretraining.dataset import PretrainingDataset
from graphkt.sequential.network import Network
from graphkt.sequential.runner import HeadInputs
from graphkt.sequential.training import build_training_task
from graphkt.solvers.laplace import Gaussian
from graphkt.solvers.logistic import build_flat_prior, fit_logistic_posterior
from graphkt.training.checkpoint import Checkpoint
from graphkt.training.networks import copy_weights, create_network
from graphkt.training.schedule import Schedule
from graphkt.training.trainer import train

_DIM, _MEMBER_COUNT = 64, 2
_BATCH_SIZE = 4096
_LR, _WEIGHT_DECAY, _WARMUP_EPOCHS = 0.004, 0.1, 0.1
_DROPOUT = 0.1
_REGRESSION_ROWS = 1_000_000
_REGRESSION_L2 = 300.0


class _EmptyEncoder(Encoder):
    """An empty embedding, since skill and question indices do not transfer between courses."""

    dim = 0

    def forward(self, questions: np.ndarray) -> Tensor:
        return torch.zeros(len(questions), 0)


def train_prior(dataset: PretrainingDataset, epochs: int, seed: int) -> PretrainedPrior:
    """Train GraphKT's head and a logistic regression on `dataset`."""
    features, outcomes, delay_dim = dataset.features, dataset.outcomes, dataset.scales.delay_dim

    def build_network() -> Network:
        sizes = features.shape[1], outcomes.shape[1], _DIM, _MEMBER_COUNT
        return Network(_EmptyEncoder(), GraphKTHead(*sizes, _DROPOUT, delay_dim=delay_dim))

    def get_inputs(part: Log) -> HeadInputs:
        rows = np.asarray(part.columns["row"])
        span = slice(rows[0], rows[-1] + 1)
        return HeadInputs(part, torch.from_numpy(features[span]), torch.from_numpy(outcomes[span]))

    network = create_network(build_network, seed, "cpu")
    task = build_training_task(
        "pre-training", dataset.log, get_inputs, network.encoder, _BATCH_SIZE
    )
    schedule = Schedule(
        epochs, _LR, seed, epochs, _WEIGHT_DECAY, average=0, warmup=_WARMUP_EPOCHS, anneal=True
    )
    train(network, task, schedule, Checkpoint(None, []))
    sample = slice(None, None, len(features) // _REGRESSION_ROWS + 1)
    x = np.ascontiguousarray(features[sample])
    mean, precision = build_flat_prior(x.shape[1], _REGRESSION_L2)
    prior = Gaussian(mean, np.diag(precision))
    coefficients, _ = fit_logistic_posterior(x, dataset.log.correct[sample], prior, delay_dim)
    return PretrainedPrior(dataset.scales, _DIM, copy_weights(network.head), coefficients)

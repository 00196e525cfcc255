"""PEBG as an estimator: from a log to a table of question embeddings."""

from collections.abc import Collection
from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
import torch
from sklearn.base import clone

from graphkt import nn
from graphkt.arguments import Count, Natural, NonNegative, Probability, Share
from graphkt.base.estimator import Fit, as_fitted
from graphkt.base.params import generate_init
from graphkt.data.attributes import AttributeEncoder
from graphkt.embeddings.base import QuestionEmbedding, build_embedding_table
from graphkt.embeddings.difficulty import get_previous_difficulty
from graphkt.embeddings.pretrained import Pretrained
from graphkt.features.difficulty import Difficulty, fit_difficulty
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.nn.pebg import Fusion
from graphkt.nn.sequences import Index
from graphkt.training.history import Epoch
from graphkt.training.networks import Weights, copy_weights, create_network
from graphkt.training.runtime import Device
from graphkt.training.schedule import Schedule
from graphkt.training.task import create_index_task
from graphkt.training.trainer import train

if TYPE_CHECKING:
    from optuna import Trial
    from torch_geometric.data import HeteroData

_MIN_STEPS = {"shrunk": 300, "raw": 900}
_EPOCHS = {"shrunk": 5, "raw": 15}
_ANSWERS, _CORRECT, _TIMED, _LOG_TIME = _SUMS = range(4)  # the rows of `sums_`
_MAX_LOG_TIME_OFFSET = 3.0
_BLOCK_ROWS = 1 << 22
_BLOCK_QUESTIONS = 8192


@generate_init
class PEBG(QuestionEmbedding, built_in=True):
    """Pre-training Embeddings via Bipartite Graph (Liu et al., IJCAI 2020); see `nn.PEBG`.

    The attributes are the graph's, such as the question's type, and its mean log response time in
    training. `partial_fit` encodes them as the first fit did.

    Args:
        difficulty: The target of L4. "shrunk" is the part of a Rasch difficulty that skills and
            type explain; a head then adds each question's own, cross-fitted difficulty. "raw" is
            the paper's: each question's fraction of correct answers in training.
        explicit, implicit, fusion: The paper's ablations.
        max_epochs: Passes over the questions. By default, enough for the target and the size.

    Example:
        model = kt.DKT(kt.PEBG()).fit(train)
        table = kt.PEBG().fit(train).embeddings()
    """

    dim: Count = 128
    _: KW_ONLY
    vertex_dim: Count = 64
    lam: Probability = 0.5
    difficulty: Literal["shrunk", "raw"] = "shrunk"
    explicit: bool = True
    implicit: bool = True
    fusion: Fusion = "product"
    dropout: Share = 0.5
    lr: NonNegative = 0.005
    batch_size: Count = 256
    max_epochs: Count | None = None
    seed: Natural = 0
    device: Device = None

    pretrained = True
    embeddings_: np.ndarray = field(init=False)
    weights_: Weights = field(init=False)
    history_: list[Epoch] = field(init=False)
    difficulty_: Difficulty = field(init=False)
    sums_: np.ndarray = field(init=False)
    encoder_: AttributeEncoder = field(init=False)

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return (
            ["question attributes", "implicit edges"] if self.implicit else ["question attributes"]
        )

    def _list_columns(self, log: Log) -> list[str]:
        return ["response_time"]

    def _build_network(self, graph: "HeteroData") -> nn.PEBG:
        timed, log_time = self.sums_[_TIMED], self.sums_[_LOG_TIME]
        mean_log_time = log_time.sum() / max(timed.sum(), 1)
        offset = np.where(timed > 0, log_time / np.maximum(timed, 1) - mean_log_time, 0)
        column = torch.from_numpy(offset.clip(-_MAX_LOG_TIME_OFFSET, _MAX_LOG_TIME_OFFSET))
        attributes = torch.cat([column.float()[:, None], self._get_attributes(graph)], 1)
        names = ("dim", "vertex_dim", "lam", "dropout", "explicit", "implicit", "fusion")
        return nn.PEBG(graph, attributes, **{name: getattr(self, name) for name in names})

    def _get_attributes(self, graph: "HeteroData") -> torch.Tensor:
        """Return the graph's `x`, encoded as in the first fit unless the user supplied it."""
        x: torch.Tensor = graph["question"].x
        encoder = self.catalog_.encoder
        if self.encoder_ is encoder or not np.array_equal(x, encoder.transform(self.catalog_)):
            return x
        return torch.from_numpy(self.encoder_.transform(self.catalog_))

    def search_space(self, trial: "Trial") -> dict[str, object]:
        return {
            "dim": trial.suggest_categorical("dim", [64, 128]),
            "lam": trial.suggest_float("lam", 0.1, 0.9),
        }

    def learn(self, fit: Fit) -> None:
        self.encoder_ = self.catalog_.encoder if fit.previous is None else fit.previous.encoder_
        question_count = fit.log.num_questions
        blocks = fit.log.iter_blocks(_BLOCK_ROWS)
        self.sums_ = sum(map(_sum_by_question, blocks), np.zeros((len(_SUMS), question_count)))
        weights = None
        if fit.previous is not None:
            self.sums_[:, : fit.previous.sums_.shape[1]] += fit.previous.sums_
            weights = fit.previous.weights_
        graph = fit.log.graph_before_steps()  # `log.graph` may have been changed in place
        network = create_network(
            lambda: self._build_network(graph), self.seed, self.device, weights
        )
        target = torch.from_numpy(self._compute_target(fit)).float().to(network.attributes.device)
        step_count = -(-question_count // self.batch_size)

        def draw_batches(rng: np.random.Generator) -> list[np.ndarray]:
            return np.array_split(rng.permutation(question_count), step_count)

        def compute_loss(network: nn.PEBG, questions: Index) -> torch.Tensor:
            return network.loss(target, questions)

        default_epochs = max(_EPOCHS[self.difficulty], _MIN_STEPS[self.difficulty] // step_count)
        schedule = Schedule(self.max_epochs or default_epochs, self.lr, self.seed)
        task = create_index_task("PEBG", draw_batches, compute_loss, target.device)
        self.history_ = train(network, task, schedule, fit.checkpoint, fit.callbacks)
        self.weights_ = copy_weights(network)
        self.embeddings_ = np.empty((question_count, network.dim), np.float32)
        with torch.no_grad():
            block_count = -(-question_count // _BLOCK_QUESTIONS)
            for block in np.array_split(np.arange(question_count), block_count):
                self.embeddings_[block] = network(block).cpu().numpy()

    def _compute_target(self, fit: Fit) -> np.ndarray:
        """Return the target of L4: the probability of a correct answer, or NaN without data."""
        if self.difficulty == "raw":
            answers = self.sums_[_ANSWERS]
            return np.where(answers > 0, self.sums_[_CORRECT] / np.maximum(answers, 1), np.nan)
        previous = get_previous_difficulty(fit)
        self.difficulty_ = fit_difficulty(fit.log, self.seed, previous_fit=previous).full
        return 1 / (1 + np.exp(self.difficulty_.compute_prior_mean(self.catalog_.items)))

    def _prepare_for_head(self, fit: Fit, seed: int, device: Device, finetune: bool) -> Pretrained:
        if self.__sklearn_is_fitted__():
            pebg = self._take_snapshot()
        else:
            pebg = clone(self).set_params(seed=self.seed + seed, device=self.device or device)
            pebg._fit_inplace(fit)
        embedding = Pretrained(finetune, difficulty=pebg.difficulty == "shrunk", seed=seed)
        return embedding.set_vectors(pebg.embeddings_, pebg.catalog_, fit.log.catalog)

    @as_fitted
    def embeddings(self) -> pd.DataFrame:
        """Return a row for each question, indexed by id."""
        return build_embedding_table(self.catalog_, self.embeddings_)


def _sum_by_question(log: Log) -> np.ndarray:
    is_target = log.is_target
    # The logarithm limits the influence of outliers in response times.
    times = np.asarray(log.columns.get("response_time", np.full(len(is_target), np.nan)))
    log_time = np.log1p(times[is_target])
    weights = (None, log.correct[is_target], ~np.isnan(log_time), np.nan_to_num(log_time))
    return np.array([np.bincount(log.question[is_target], w, log.num_questions) for w in weights])

"""DeepFM for knowledge tracing."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import KW_ONLY, field
from functools import cache, partial

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import logsigmoid

from graphkt.arguments import Count, Natural, NonNegative, Share
from graphkt.base.estimator import Fit, as_fitted
from graphkt.base.params import generate_init
from graphkt.data import IndexedQuestions
from graphkt.features.sparse.encoder import FeatureSpec
from graphkt.features.student_sums import State
from graphkt.log import Log
from graphkt.models.search_spaces import Trial
from graphkt.models.sparse_base import SparseModel
from graphkt.nn import FactorizationMachine
from graphkt.nn.fm import DEEP_INPUT_SCALE, DeviceMatrix, SparseEntries
from graphkt.nn.sequences import upload
from graphkt.solvers.gibbs import Link
from graphkt.solvers.threaded_matrix import slice_rows
from graphkt.training.history import Epoch, find_best_epoch
from graphkt.training.networks import (
    Weights,
    copy_weights,
    create_network,
    load_fitted_network,
    load_network,
)
from graphkt.training.runtime import Device, check_after_fork, choose_learner_device
from graphkt.training.schedule import Schedule
from graphkt.training.scoring import DeviceScorer
from graphkt.training.task import Score, StaticBatch, StaticTask, Task
from graphkt.training.trainer import train

_MIN_STEPS_PER_EPOCH = 40
_MIN_BATCH_SIZE = 32
_PREDICTION_BATCH_SIZE = 8192
_BATCHES_PER_GATHER = 64
_PAPER_LR, _MAX_LR, _ONE_STEP_LR = 0.001, 0.005, 0.04
_TABLE_KEY = "table.weight"
_Batch = tuple[sparse.csr_array | SparseEntries, Tensor]  # features; 1 for right, -1 for wrong


@generate_init
class DeepFM(SparseModel, built_in=True):
    """Deep Factorization Machines for Knowledge Tracing (Vie, BEA 2018).

    p = ψ(y_FM + y_DNN) on encoded features; see `FeatureEncoder` and `nn.FactorizationMachine`.
    The deep part ends in a linear layer, as in the paper's code.

    Args:
        features: Names of fields. By default, the log's own default fields.
        lr: By default the paper's 0.001, and up to 0.005 where an epoch has few steps.
        l2: The penalty on all weights, against the log loss summed over the answers.
        refit: After early stopping, train again with the validation part, for as many epochs.
        batch_size: Answers per step; fewer in a log too small for 40 steps per epoch.

    Example:
        model = kt.DeepFM().fit(kt.datasets.SLAM(track="es_en").train)
    """

    features: FeatureSpec = None
    rank: Natural = 10
    link: Link = "logit"
    _: KW_ONLY
    hidden: Sequence[Count] = (32, 32)
    field_aware: bool = False
    dropout: Share = 0.0
    lr: NonNegative | None = None
    l2: NonNegative = 25.0
    batch_size: Count = 1024
    max_epochs: Count = 50
    patience: Count = 5
    validation: Share = 0.1
    refit: bool = True
    seed: Natural = 0
    device: Device = None

    weights_: Weights = field(init=False)
    deep_input_scale_: float = field(init=False)

    def _build_network(self) -> FactorizationMachine:
        fields = self.encoder_.fields
        ordered = [n for n, field in enumerate(fields) if getattr(field, "ordered", False)]
        widths = [field.width for field in fields]
        return FactorizationMachine(
            widths,
            self.rank,
            self.hidden,
            self.dropout,
            self.field_aware,
            ordered,
            deep_input_scale=self.deep_input_scale_,
        )

    def learn(self, fit: Fit) -> None:
        log, valid = fit.parts(self.validation, self.seed)
        name = fit.stage + type(self).__name__
        self.deep_input_scale_ = getattr(fit.previous, "deep_input_scale_", DEEP_INPUT_SCALE)
        self.history_ = self._train(name, fit, log, valid, self.max_epochs)
        if self.refit and valid is not None:
            self._train(f"{name} refit", fit, fit.log, None, find_best_epoch(self.history_))

    def _train(self, name: str, fit: Fit, log: Log, valid: Log | None, epochs: int) -> list[Epoch]:
        self._fit_encoder(self.features, log, fit.previous)
        initial_weights = None if fit.previous is None else self._extend_weights(fit.previous)
        network = create_network(self._build_network, self.seed, self.device, initial_weights)
        task = self._build_task(name, log, network)
        if valid is not None:
            valid_matrix = self.encoder_.build_matrix(valid)
            assert task.static is not None
            task.static.validate = self._build_static_validation(valid, valid_matrix, network)
            task.validate = lambda network: self._compute_validation_score(
                valid, self._predict_matrix(network, valid_matrix)
            )
        lr = self.lr or min(max(_ONE_STEP_LR / task.steps_per_epoch**0.5, _PAPER_LR), _MAX_LR)
        lr *= len(fit.log) / self.counts_.sum()  # limits forgetting in `partial_fit`
        decay = self.l2 / self.counts_.sum()
        schedule = Schedule(epochs, lr, self.seed, self.patience, decay, decoupled=False)
        history = train(network, task, schedule, fit.checkpoint, fit.callbacks)
        self.weights_ = copy_weights(network)
        return history

    def _build_task(
        self, name: str, log: Log, network: FactorizationMachine
    ) -> Task[FactorizationMachine, _Batch]:
        x, device = self.encoder_.build_matrix(log), network.bias.device
        signs = 2 * log.correct[log.is_target].astype(np.float32) - 1
        batch_size = min(self.batch_size, max(len(signs) // _MIN_STEPS_PER_EPOCH, _MIN_BATCH_SIZE))
        log_link = logsigmoid if self.link == "logit" else torch.special.log_ndtr

        def iterate_eager(
            rng: np.random.Generator, rank: int, process_count: int
        ) -> Iterator[_Batch]:
            order = rng.permutation(len(signs))
            span = batch_size * _BATCHES_PER_GATHER
            for rows in np.split(order, range(span, len(order), span)):
                gathered = x[rows]
                gathered_signs = upload(signs[rows], device)
                for start in range(0, len(rows), batch_size):
                    length = min(batch_size, len(rows) - start)
                    first = start + length * rank // process_count
                    last = start + length * (rank + 1) // process_count
                    yield slice_rows(gathered, first, last), gathered_signs[first:last]

        def compute_loss(network: FactorizationMachine, batch: _Batch) -> Tensor:
            features, sign = batch
            return log_link(network(features) * sign).sum() / -batch_size  # type: ignore[no-any-return]

        @cache
        def upload_rows() -> tuple[DeviceMatrix, Tensor]:
            return DeviceMatrix(x, network.feature_fields, device), upload(signs, device)

        def compute_static_loss(network: FactorizationMachine, rows: Tensor) -> Tensor:
            matrix, all_signs = upload_rows()
            return compute_loss(network, (matrix.select_rows(rows), all_signs[rows]))

        def iterate_static(rng: np.random.Generator, _: object = None) -> Iterator[StaticBatch]:
            for rows in upload(rng.permutation(len(signs)), device).split(batch_size):
                yield StaticBatch(compute_static_loss, rows)

        def sample_batches() -> list[tuple[_Batch, StaticBatch]]:
            rngs = ((np.random.default_rng(seed), np.random.default_rng(seed)) for seed in (0, 1))
            return [
                (next(iterate_eager(eager_rng, 0, 1)), next(iterate_static(static_rng)))
                for eager_rng, static_rng in rngs
            ]

        static = StaticTask[FactorizationMachine, _Batch](iterate_static, sample_batches)
        step_count, full_batch_count = -(-len(signs) // batch_size), len(signs) / batch_size
        return Task(
            name,
            iterate_eager,
            compute_loss,
            step_count,
            static=static,
            loss_divisor=full_batch_count,
        )

    def _build_static_validation(
        self, valid: Log, x: sparse.csr_array, network: FactorizationMachine
    ) -> Callable[[FactorizationMachine, object], Score]:
        device = network.bias.device

        @cache
        def upload_rows() -> tuple[DeviceMatrix, DeviceScorer]:
            is_target = valid.is_target
            scorer = DeviceScorer(valid.correct[is_target], valid.scored()[is_target], device)
            return DeviceMatrix(x, network.feature_fields, device), scorer

        def validate(network: FactorizationMachine, _: object) -> Score:
            matrix, scorer = upload_rows()
            batches = torch.arange(x.shape[0], device=device).split(_PREDICTION_BATCH_SIZE)
            scores = torch.cat([network(matrix.select_rows(rows)) for rows in batches])
            return scorer.score(self._apply_link(scores))

        return validate

    def _apply_link(self, scores: Tensor) -> Tensor:
        return scores.sigmoid() if self.link == "logit" else torch.special.ndtr(scores)

    def _extend_weights(self, previous: "DeepFM") -> Weights:
        """Return the weights of `previous`, with zero rows for new features.

        The L2 penalty also holds unobserved features at 0.
        """
        previous_table = previous.weights_[_TABLE_KEY]
        table = np.zeros((self.encoder_.width, previous_table.shape[1]), np.float32)
        table[previous.encoder_.map_columns(self.encoder_)] = previous_table
        return previous.weights_ | {_TABLE_KEY: table}

    @torch.inference_mode()
    def _predict_matrix(self, network: FactorizationMachine, x: sparse.csr_array) -> np.ndarray:
        starts = range(0, x.shape[0], _PREDICTION_BATCH_SIZE)
        blocks = [x[i : i + _PREDICTION_BATCH_SIZE] for i in starts] if len(starts) > 1 else [x]
        scores = torch.cat([network(block) for block in blocks])
        return np.asarray(self._apply_link(scores).cpu().numpy())

    def trace(
        self, log: Log, items: IndexedQuestions, state: State | None
    ) -> tuple[np.ndarray, State]:
        device = self.device if state is None else choose_learner_device(self.device)
        x, state = self.encoder_.encode(log, items, self.catalog_, state)
        check_after_fork(device)
        load = partial(load_fitted_network, self._build_network, device, self.weights_)
        network = self._get_cached(("network", device), load)
        return self._predict_matrix(network, x), state

    @as_fitted
    def get_module(self) -> FactorizationMachine:
        """Return a copy of the trained torch module, in evaluation mode. It maps a batch from
        `iter_batches` to the scores before the `link`."""
        return load_network(self._build_network, self.device, self.weights_)

    @as_fitted
    def iter_batches(self, log: Log, batch_size: Count = 4096) -> Iterator[sparse.csr_array]:
        """Yield the feature matrix of `log`, `batch_size` answers at a time, in the order of
        `predict`."""
        x, _ = self.encoder_.encode(log, self._index_log(log), self.catalog_, None)
        x = x[np.flatnonzero(log.is_target)]
        yield from (x[start : start + batch_size] for start in range(0, len(log), batch_size))

    def search_space(self, trial: Trial) -> dict[str, object]:
        return {
            "rank": trial.suggest_int("rank", 2, 32, log=True),
            "lr": trial.suggest_float("lr", 3e-4, 1e-2, log=True),
            "dropout": trial.suggest_float("dropout", 0, 0.5),
            "l2": trial.suggest_float("l2", 3, 100, log=True),
        }

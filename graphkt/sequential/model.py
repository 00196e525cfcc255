"""`SequenceModel`: a question embedding and a head, trained together."""

from collections.abc import Callable, Collection, Iterator, Sequence
from copy import deepcopy
from dataclasses import KW_ONLY, field, replace
from functools import partial
from itertools import repeat
from typing import TYPE_CHECKING, ClassVar, NamedTuple, get_args

import numpy as np
import torch
from sklearn.base import clone

from graphkt.arguments import Count, Natural, NonNegative, Share, require
from graphkt.base.estimator import Fit, count_question_answers
from graphkt.base.params import generate_init, overridable_property
from graphkt.data import Catalog, IndexedQuestions
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.encoder import Encoder, QuestionVectors
from graphkt.embeddings.ids import Embedding, IdEmbedding
from graphkt.features.student_sums import State, States, TraceResult, as_states
from graphkt.graph.array_graph import ArrayGraph
from graphkt.graph.deferred_transforms import Transform, flatten_transforms, serialize_transforms
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.model import Model
from graphkt.nn.heads.base import Head
from graphkt.nn.sequences import upload
from graphkt.sequential.column_inputs import NO_COLUMNS, ColumnInputs
from graphkt.sequential.head_graph import HeadGraph
from graphkt.sequential.inspection import InspectionMixin
from graphkt.sequential.network import Network
from graphkt.sequential.runner import HeadInputs, HeadRunner
from graphkt.sequential.training import build_training_task
from graphkt.sequential.validation import StaticValidation
from graphkt.training.history import Epoch
from graphkt.training.networks import Weights, copy_weights, create_network, load_fitted_network
from graphkt.training.runtime import Device, check_after_fork, choose_learner_device
from graphkt.training.schedule import Schedule
from graphkt.training.trainer import train
from graphkt.utils.built_in import is_built_in

if TYPE_CHECKING:
    from optuna import Trial
    from torch_geometric.data import HeteroData

_STEPS_PER_EPOCH = 64  # the default batch size aims for this, within the limits below
_LARGE_LOG_BATCH_SIZE = 4096
_LARGE_LOG_ROW_COUNT = 2_000_000
_AVERAGED_EPOCHS = 2
_HEAD_ATTRIBUTES = {"head_graph_", "column_inputs_", "first_skill_index_"}


class RowInputs(NamedTuple):
    features: np.ndarray | None  # known before the answer
    answers: np.ndarray  # known after the answer; column 0 is the label
    states: Iterator[State]  # of the features, after each student's last row


@generate_init
class SequenceModel(Model, InspectionMixin, built_in=True):
    """Any `QuestionEmbedding` under any `nn.Head`, trained on whole histories.

    A subclass writes `build_head`. To add settings it also writes a constructor, which stores those
    below; it may omit `finetune`. A setting `transform`, if it has one, is applied to `graph_`.

    Args:
        embedding: How a question is represented: "skill" (a set of several is one id), "question",
            or a `QuestionEmbedding`. A `PEBG` that is already fitted is reused.
        dim: The width of the head, and of vectors that are learned with it.
        finetune: Continue to train pre-trained vectors, as PEBG's paper does; its code freezes
            them.
        batch_size: Answers per step. By default it grows with the log, up to 4,096.
        patience: Stop after this many epochs without a gain on the validation answers.
        validation: The fraction of the log held out for early stopping.

    Attributes:
        feature_columns: Columns of the log that are known before an answer, for `batch.features`.
        answer_columns: Columns that are known only after it, for `batch.answers`.
    """

    embedding: Embedding = "skill"
    dim: Count = 64
    _: KW_ONLY
    finetune: bool = False
    dropout: Share = 0.2
    lr: NonNegative = 0.003
    weight_decay: NonNegative = 0.05
    batch_size: Count | None = None
    max_epochs: Count = 50
    patience: Count = 3
    validation: Share = 0.1
    seed: Natural = 0
    device: Device = None

    feature_columns: ClassVar[Sequence[str]] = ()
    answer_columns: ClassVar[Sequence[str]] = ()
    _window_length: ClassVar[int | None] = None  # see `build_training_task`
    _min_batch_size: ClassVar[int] = 64
    _max_batch_size: ClassVar[int] = 2048  # caps the default, unless the log is very large
    # Whether `partial_fit` trains the history rows towards the previous model's predictions.
    _uses_distillation: ClassVar[bool] = False
    embedding_: QuestionEmbedding = field(init=False)
    weights_: Weights = field(init=False)
    trained_: np.ndarray = field(init=False)  # whether each question has training answers
    # These three are stored only if they differ from their defaults.
    head_graph_: HeadGraph | None = field(default=None, init=False)  # if the head reads `graph_`
    column_inputs_: ColumnInputs = field(default=NO_COLUMNS, init=False)
    first_skill_index_: int = field(default=0, init=False)  # see `QuestionIds`
    # While a fit builds its network: what makes `head_graph_`, if the head asks for it.
    _fit_head_graph: Callable[[], HeadGraph] | None = field(default=None, init=False)

    def build_head(self, question_dim: int) -> Head:
        """Return a new head for question vectors of width `question_dim`."""
        raise NotImplementedError

    @overridable_property
    def graph_(self) -> "HeteroData":
        """In `build_head`, the fit's graph, indexed as `batch.ids` is. Reading it there makes it
        part of the fitted model."""
        if self.head_graph_ is None and self._fit_head_graph is not None:
            self.head_graph_ = self._fit_head_graph()
        if self.head_graph_ is None:
            raise AttributeError("graph_ exists in build_head, and later only if that has read it")
        if (graph := self._fit_cache.get("graph")) is None:  # PyG's stores need it to stay alive
            graph = self._fit_cache["graph"] = self.head_graph_.to_hetero_data(self.catalog_)
        return graph

    @overridable_property
    def answer_dim(self) -> int:
        """In `build_head`, the width of `batch.answers`: 1, and that of `answer_columns`."""
        return self.column_inputs_.answer_dim

    def configure(self, schedule: Schedule) -> Schedule:
        """Return the training schedule. For another optimizer, clipping or a warm-up, return
        `dataclasses.replace(schedule, ...)`."""
        return schedule

    @property
    def can_update(self) -> bool:  # type: ignore[override]
        """Whether `partial_fit` works, which depends on the embedding."""
        return self._resolve_embedding().can_update

    @property
    def _starts_from_prior(self) -> bool:
        """Whether `_build_initial_network` returns weights that were pre-trained on other logs."""
        return False

    def _resolve_embedding(self) -> QuestionEmbedding:
        require("embedding", self.embedding, Embedding)
        return IdEmbedding(self.embedding) if isinstance(self.embedding, str) else self.embedding

    def _list_head_transforms(self, log: Log) -> list[Transform]:
        return flatten_transforms(getattr(self, "transform", None))

    def _list_head_graph_parts(self) -> Collection[GraphPart]:
        """Return the parts of `graph_` that the head reads or, before a fit, that it may read."""
        is_unknown = not (self.__sklearn_is_fitted__() or is_built_in(type(self).build_head))
        return get_args(GraphPart) if is_unknown or self.head_graph_ is not None else ()

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return {*self._resolve_embedding()._list_graph_parts(), *self._list_head_graph_parts()}

    def _can_read_everything(self) -> bool:
        return super()._can_read_everything() or self._resolve_embedding()._can_read_everything()

    def _list_user_graphs(self, log: Log) -> list[ArrayGraph]:
        graphs = [*super()._list_user_graphs(log), *self.embedding_._list_transformed_graphs()]
        if self.head_graph_ is not None:
            steps = [*(log.edits.steps if log.edits else ()), *self._list_head_transforms(log)]
            if not all(map(is_built_in, steps)):
                graphs.append(self.head_graph_.edits.graph.reindex_nodes(self.catalog_))
        return graphs

    def _list_columns(self, log: Log) -> list[str]:
        head_columns = [] if is_built_in(type(self).build_head) else ["timestamp"]  # `Batch.times`
        head_columns += [*self.column_inputs_.features, *self.column_inputs_.answers]
        return [*head_columns, *self._resolve_embedding()._list_columns(log)]

    def _add_attributes(self, catalog: Catalog, questions: np.ndarray) -> Catalog:
        return self._resolve_embedding()._add_attributes(catalog, questions)

    def learn(self, fit: Fit) -> None:
        log, valid = fit.parts(self.validation, self.seed)
        self.history_ = self._train(fit, log, valid, self.max_epochs, type(self).__name__)

    def _train(self, fit: Fit, log: Log, valid: Log | None, epochs: int, name: str) -> list[Epoch]:
        previous = fit.previous
        previous_embedding = None if previous is None else previous.embedding_
        self.embedding_ = self._fit_embedding(fit.for_submodel("", previous_embedding, log))
        self.trained_ = count_question_answers(log) > 0
        if previous is None:
            network = self._start_network(log)
        else:
            self.__dict__.update({n: v for n, v in vars(previous).items() if n in _HEAD_ATTRIBUTES})
            self.trained_[: len(previous.trained_)] |= previous.trained_
            network = self._build_warm_start_network(previous)
        if not is_built_in(type(self).build_head):  # only now is it known whether it reads `graph_`
            self._log_unread_edits(log)
        device = next(network.parameters()).device
        items = self.catalog_.items

        teacher = None
        if self._uses_distillation and previous is not None and log.history.any():
            teacher = self._build_runner(deepcopy(network).eval())

        def build_inputs(split: Log, training: bool = True) -> HeadInputs:
            rows = self._build_row_inputs(split, items, None, training)
            inputs = upload_inputs(split, rows, device)
            if teacher is None or not training:
                return inputs
            probabilities = teacher.run(inputs, items)[0][:, None]
            return replace(inputs, teacher_probabilities=upload(probabilities, device))

        batch_size = self._choose_batch_size(log)
        warm_start = previous is not None or self._starts_from_prior
        task = build_training_task(
            fit.stage + name,
            log,
            build_inputs,
            network.encoder,
            batch_size,
            warm_start=warm_start,
            window_length=self._window_length,
        )
        if teacher is not None:  # the history rows count too
            task.loss_divisor = len(log.question) / batch_size
        if valid is not None:
            valid_inputs = build_inputs(valid, training=False)
            task.validate = lambda network: self._compute_validation_score(
                valid, self._build_runner(network).run(valid_inputs, items)[0][valid.is_target]
            )
            assert task.static is not None
            task.static.validate = StaticValidation(
                valid_inputs, batch_size, self.trained_, self._build_vectors
            )
        schedule = self.configure(self._build_schedule(fit, epochs))
        history = train(network, task, schedule, fit.checkpoint, fit.callbacks)
        self.weights_ = copy_weights(network)
        self.embedding_._finish_fit(fit.for_submodel("", previous_embedding))
        return history

    def _start_network(self, log: Log) -> Network:
        """Return the initial network, and fit on `log` the inputs that its head asks for."""
        if self.feature_columns or self.answer_columns:
            self.column_inputs_ = ColumnInputs.fit(log, self.feature_columns, self.answer_columns)
        self._fit_head_graph = lambda: HeadGraph.fit(
            log, self._list_head_transforms(log), self.seed
        )
        network = self._build_initial_network()
        del self._fit_head_graph
        return network

    def _build_schedule(self, fit: Fit, epochs: int) -> Schedule:
        # Scale `lr` by the fraction of answers that are new, to limit catastrophic forgetting.
        lr = self.lr * (len(fit.log) / self.counts_.sum())
        return Schedule(
            epochs, lr, self.seed, self.patience, self.weight_decay, average=_AVERAGED_EPOCHS
        )

    def _fit_embedding(self, fit: Fit) -> QuestionEmbedding:
        if fit.previous is not None:
            return clone(fit.previous)._fit_inplace(fit)  # type: ignore[no-any-return]
        embedding = self._resolve_embedding()
        if embedding.pretrained and embedding.__sklearn_is_fitted__():
            self.seen_ = [*self.seen_, *embedding.seen_]
        return self._prepare_embedding(embedding, fit)._fit_inplace(fit)

    def _prepare_embedding(self, embedding: QuestionEmbedding, fit: Fit) -> QuestionEmbedding:
        return embedding._prepare_for_head(fit, self.seed, self.device, self.finetune)

    def _build_network(self) -> Network:
        encoder = self.embedding_._build_encoder(self.dim)
        self._fit_cache.pop("graph", None)  # an earlier reader may have changed it in place
        head = self.build_head(encoder.dim + self._feature_dim)
        require("what build_head returned", head, Head)
        head._first_skill_index = self.first_skill_index_
        return Network(encoder, head)

    def _build_initial_network(self) -> Network:
        return create_network(self._build_network, self.seed, self.device)

    @torch.no_grad()
    def _build_warm_start_network(self, previous: "SequenceModel") -> Network:
        """Return a network with the weights of `previous`.

        A few answers cannot train a random vector, so each question starts from the vector that
        `previous` has or imputes for it.
        """
        network = create_network(self._build_network, self.seed, self.device, previous.weights_)
        items = previous.catalog_.index_questions(self.catalog_)
        vectors = torch.from_numpy(previous._runner.vectors.gather_all_vectors(items))
        network.encoder.init_new_weights(vectors, self.catalog_, previous.catalog_)
        return network

    def _choose_batch_size(self, log: Log) -> int:
        row_count = len(log.question)
        is_large = row_count >= _LARGE_LOG_ROW_COUNT
        max_size = _LARGE_LOG_BATCH_SIZE if is_large else self._max_batch_size
        return self.batch_size or min(
            max(row_count // _STEPS_PER_EPOCH, self._min_batch_size), max_size
        )

    @property
    def _feature_dim(self) -> int:
        return self.embedding_._feature_dim + self.column_inputs_.feature_dim

    def _build_row_inputs(
        self, log: Log, items: IndexedQuestions, states: States, training: bool
    ) -> RowInputs:
        features = self.embedding_._compute_features(log, items, training)
        columns = self.column_inputs_
        return RowInputs(
            columns.encode_features(log, features), columns.encode_answers(log), repeat({})
        )

    @torch.no_grad()
    def _build_vectors(self, encoder: Encoder) -> QuestionVectors:
        return QuestionVectors.from_encoder(
            encoder, self.catalog_, self.trained_, self.embedding_.impute_vectors
        )

    def _build_runner(self, network: Network) -> HeadRunner:
        vectors = self._build_vectors(network.encoder)
        return HeadRunner(network.head, vectors, next(network.parameters()).device)

    @property
    def _runner(self) -> HeadRunner:
        return self._get_runner(self.device)

    def _get_runner(self, device: Device) -> HeadRunner:
        check_after_fork(device)
        load = partial(load_fitted_network, self._build_network, device, self.weights_)
        return self._get_cached(("runner", device), lambda: self._build_runner(load()))

    def trace(
        self, log: Log, items: IndexedQuestions, state: State | None
    ) -> tuple[np.ndarray, State]:
        probabilities, next_states = self._trace_batch(log, items, as_states(log, state))
        return probabilities, next(next_states, {})

    def _trace_batch(self, log: Log, items: IndexedQuestions, states: States) -> TraceResult:
        device = self.device if states is None else choose_learner_device(self.device)
        runner = self._get_runner(device)
        if states is not None and len(states) > 1 and not runner.head.has_state_by_sequence:
            return super()._trace_batch(log, items, states)
        rows = self._build_row_inputs(log, items, states, training=False)
        inputs = upload_inputs(log, rows, runner.device)
        initial_states = None if states is None else [state.get("head") for state in states]
        probabilities, head_states = runner.run(inputs, items, initial_states)
        pairs = zip(head_states, rows.states, strict=False)
        return probabilities, (state | {"head": head_state} for head_state, state in pairs)

    def _build_prediction_inputs(self, log: Log, items: IndexedQuestions) -> HeadInputs:
        rows = self._build_row_inputs(log, items, None, training=False)
        return upload_inputs(log, rows, self._runner.device)

    def _to_stored(self) -> dict[str, object]:
        stored = super()._to_stored()
        settings = stored["settings"]
        assert isinstance(settings, dict)
        if self.head_graph_ is not None and settings.get("transform") is not None:
            settings["transform"] = serialize_transforms(flatten_transforms(settings["transform"]))
        return stored

    def search_space(self, trial: "Trial") -> dict[str, object]:
        space = {
            "dim": trial.suggest_categorical("dim", [32, 64, 128]),
            "dropout": trial.suggest_float("dropout", 0, 0.5),
            "lr": trial.suggest_float("lr", 5e-4, 2e-2, log=True),
            "weight_decay": trial.suggest_float("weight_decay", 1e-3, 1, log=True),
        }
        # A subclass's constructor may omit some of them.
        return {name: value for name, value in space.items() if name in self.get_params(deep=False)}


def upload_inputs(log: Log, rows: RowInputs, device: torch.device) -> HeadInputs:
    features = None if rows.features is None else upload(rows.features, device)
    return HeadInputs(log, features, upload(rows.answers, device))

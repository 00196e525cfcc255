"""GraphKT, the default model."""

from collections.abc import Collection, Sequence
from dataclasses import KW_ONLY, field, replace
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
from sklearn.base import clone

from graphkt.arguments import Count, Natural, Share, checked, require
from graphkt.base.estimator import Fit
from graphkt.base.fitted_state import as_fitted
from graphkt.base.params import generate_init
from graphkt.base.training_hashes import TrainingHashes
from graphkt.data import Catalog, Ids, IndexedQuestions
from graphkt.embeddings.base import QuestionEmbedding
from graphkt.embeddings.co_practice import CoPractice
from graphkt.embeddings.concat import Joined
from graphkt.errors import SettingError
from graphkt.features.dense.names import find_feature_indices
from graphkt.features.dense.pipeline import FeaturePipeline, FoldStatistics
from graphkt.features.dense.pretrained import load_pretrained_prior
from graphkt.features.ingredients import Ingredient
from graphkt.features.student_sums import States
from graphkt.features.teacher_ratings import log_unknown_ratings
from graphkt.graph.deferred_transforms import Transform
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.nn import GraphKTHead
from graphkt.nn.question_relations import QuestionRelations
from graphkt.reading import read_questions
from graphkt.reading.sources import Source
from graphkt.sequential.model import RowInputs, SequenceModel
from graphkt.sequential.network import Network
from graphkt.storage import PathLike
from graphkt.training.checkpoint import Checkpoint
from graphkt.training.fine_tuning_plan import LARGE_LOG_ANSWERS, FineTuningPlan
from graphkt.training.history import Epoch, find_best_epoch
from graphkt.training.networks import copy_weights, load_fitted_network
from graphkt.training.schedule import Schedule

_DEFAULT_VALIDATION = 0.1  # for a network that does not start from the prior
_DECK_LR_FACTOR = 0.12  # one student's reviews are few and correlated, and the prior is near them
_DECK_WINDOW_LENGTH = 512  # few students do not fill a batch otherwise
_MIN_ANSWERS_FOR_VECTOR = 100
# With `layers`: a slower and longer fit, with dropout of the inputs. Tuned on validation students.
_LAYERS_LR_FACTOR = 2 / 3
_LAYERS_EXTRA_EPOCHS = 2
_LAYERS_PROCESSED_ANSWERS = 20_000_000  # over all epochs of a large log
_INPUT_DROPOUT_ANSWERS = 600_000  # at this answer count it equals `dropout`; fewer need more
_MAX_INPUT_DROPOUT_FACTOR = 2.5


@generate_init
class GraphKT(SequenceModel, built_in=True):
    """A pre-trained LSTM over cross-fitted question statistics and summaries of the history.

    A question is described by its skills and type, its position in the co-practice graph, and a
    difficulty that is smoothed over its neighbours. The student is described by their residuals
    (answer less expectation) on all questions, on each skill, and on neighbouring questions. The
    network needs no weight for a single question, so it is pre-trained on simulated courses, and a
    fit moves it only as far as the log's size supports. It gives the parameters of a forgetting
    curve, and the prediction is that curve's value at the question's delay.

    Args:
        dim: The pre-trained network has this width by default. Another starts from random weights.
        members: The size of the ensemble.
        embedding: Such as `kt.Text()`. Its vectors are joined to this description.
        layers: Layers of attention to the student's last `context` answers, with a learned bias for
            each relation of the graph between two questions. With any, or in a log of two million
            answers, a question that has 100 training answers also gets a vector of its own.
        transform: Applied to the graph that the attention reads, once, on the training answers.
        relations: The names of the relations to read, as in `get_relation_biases`. By default all.
        refit: After early stopping, train again with the validation answers, for as many epochs.
        without: Components to omit, for an ablation: any of
            `features.ingredients.INGREDIENTS`, "recurrence", "averaging" and "pretraining".
        validation: The fraction of the log held out for early stopping. By default none, and the
            log's size sets the epochs; or 0.1 from random weights. The other arguments are
            `SequenceModel`'s.

    Example:
        model = kt.GraphKT().fit(train)
        model = kt.GraphKT.pretrained("questions.csv")  # before any answer
    """

    members: Count = 1
    _: KW_ONLY
    embedding: QuestionEmbedding | None = None  # type: ignore[assignment]
    layers: Natural = 0
    context: Count = 128
    transform: Transform | Sequence[Transform] | None = None
    relations: Sequence[str] | None = None
    refit: bool = True
    without: Sequence[Literal[Ingredient, "recurrence", "averaging", "pretraining"]] = ()
    dropout: Share = 0.1
    max_epochs: Count = 40
    patience: Count = 2
    validation: Share | None = None  # type: ignore[assignment]
    finetune: bool = field(default=False, init=False)

    has_forgetting_curves = True
    _max_batch_size = 1024
    _uses_distillation = True
    evidence_: FeaturePipeline = field(init=False)
    # The questions with a vector of their own, in the order of its table. Stored only if set.
    vector_questions_: np.ndarray | None = field(default=None, init=False)
    # During training: the cross-fitted statistics that replace those of `evidence_`.
    _folds: FoldStatistics | None = field(default=None, init=False)

    @classmethod
    @checked
    def pretrained(cls, questions: Source | Catalog | None = None) -> Self:
        """Return a model that predicts, traces and saves before any answer. `partial_fit` trains
        it.

        Args:
            questions: A table of `question`, `skills`, `question_type` and a teacher's
                `difficulty`, or a log's `catalog`. Without it, predictions use the skills that
                come with each log, and there is no mastery by skill.
        """
        if questions is None:
            questions = Catalog.from_question_ids(Ids())
        catalog = questions if isinstance(questions, Catalog) else read_questions(questions)
        log_unknown_ratings(catalog)
        log = Log.unanswered(catalog)
        model = cls()._fit_inplace(Fit(log, None, Checkpoint(None, [])))
        model.seen_ = [TrainingHashes.from_log(log)]
        return model

    def add_questions(self, questions: Source | Catalog) -> Self:
        """As for any model. A pre-trained one without questions is rebuilt with `questions`."""
        if len(self._take_snapshot().catalog_.questions):
            return super().add_questions(questions)
        self._adopt_fit(self.pretrained(questions).set_params(device=self.device))
        return self

    @as_fitted
    def get_relation_biases(self) -> pd.DataFrame:
        """Return what each relation adds to the attention logits: a row for each relation, and a
        column for each `member`, `layer` and `head`."""
        head = self._runner.head
        if not isinstance(head, GraphKTHead) or head.relations is None:
            raise SettingError("relation biases need a fit with layers of at least 1, got layers=0")
        biases = head.get_relation_biases().cpu().numpy()
        levels = [range(size) for size in biases.shape[:3]]
        columns = pd.MultiIndex.from_product(levels, names=["member", "layer", "head"])
        relations = pd.Index(head.relations.names, name="relation")
        return pd.DataFrame(biases.reshape(len(columns), len(relations)).T, relations, columns)

    def _check_settings(self) -> None:
        super()._check_settings()
        for name in ("transform", "relations"):
            if getattr(self, name) is not None and not self.layers:
                raise SettingError(f"{name} needs layers of at least 1, got layers=0")

    def _fit_copy(
        self,
        log: Log,
        valid: Log | None,
        checkpoint: PathLike | None = None,
        previous: Self | None = None,
        **options: Any,
    ) -> Self:
        if previous is not None and not previous.counts_.any():  # it has only a catalog
            catalog = previous.catalog_
            if previous.added_ is not None:
                catalog = catalog.union(previous.added_)
            log, previous = log.in_catalog(catalog.union(log.catalog)), None
        return super()._fit_copy(log, valid, checkpoint, previous, **options)

    def _resolve_embedding(self) -> QuestionEmbedding:
        require("embedding", self.embedding, QuestionEmbedding | None)
        return self._build_co_practice() if self.embedding is None else super()._resolve_embedding()

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return {"question attributes", *super()._list_graph_parts()}

    def _list_head_graph_parts(self) -> Collection[GraphPart]:
        return get_args(GraphPart) if self.layers else super()._list_head_graph_parts()

    def _list_columns(self, log: Log) -> list[str]:
        return [*self.evidence_.list_columns(log), *super()._list_columns(log)]

    def _prepare_embedding(self, embedding: QuestionEmbedding, fit: Fit) -> QuestionEmbedding:
        prepared = super()._prepare_embedding(embedding, fit)
        own = prepared if self.embedding is None else self._build_co_practice()
        assert isinstance(own, CoPractice)
        if self.evidence_.is_personal_deck:  # co-practice reflects the student's own later lapses
            own.coordinates = False
        return own if self.embedding is None else Joined(own, prepared)

    def _build_co_practice(self) -> CoPractice:
        return CoPractice("co_practice" not in self.without, self.dropout, self.seed)

    def build_head(self, question_dim: int) -> GraphKTHead:
        recurrent = "recurrence" not in self.without
        outcomes = self.evidence_.statistics.outcome_dim
        return GraphKTHead(
            question_dim,
            outcomes,
            self.dim,
            self.members,
            self.dropout,
            recurrent,
            delay_dim=self.evidence_.scales.delay_dim,
            layers=self.layers,
            context=self.context,
            relations=QuestionRelations(self.graph_, self.relations) if self.layers else None,
            vector_questions=self.vector_questions_,
            input_dropout=self._choose_input_dropout() if self.layers else 0.0,
        )

    def _choose_input_dropout(self) -> float:
        factor = (_INPUT_DROPOUT_ANSWERS / max(self.counts_.sum(), 1)) ** 0.5
        return float(1 - (1 - self.dropout) ** min(factor, _MAX_INPUT_DROPOUT_FACTOR))

    def _list_vector_questions(self, previous: Self | None) -> np.ndarray | None:
        """Return the questions with enough answers for a vector, after those of `previous`."""
        questions = np.flatnonzero(self.counts_ >= _MIN_ANSWERS_FOR_VECTOR)
        if previous is None:
            is_large = self.counts_.sum() >= LARGE_LOG_ANSWERS
            has_vectors = (self.layers or is_large) and not self.evidence_.is_personal_deck
            return questions if has_vectors else None
        earlier = previous.vector_questions_
        return None if earlier is None else np.append(earlier, np.setdiff1d(questions, earlier))

    def configure(self, schedule: Schedule) -> Schedule:
        return replace(schedule, average=0) if "averaging" in self.without else schedule

    @property
    def _starts_from_prior(self) -> bool:
        return "pretraining" not in self.without and self.dim == load_pretrained_prior().dim

    def learn(self, fit: Fit) -> None:
        if not len(fit.log):
            self._load_prior(fit)
            return
        validation_fraction = self.validation
        if validation_fraction is None:
            validation_fraction = 0 if self._starts_from_prior else _DEFAULT_VALIDATION
        log, valid = fit.parts(validation_fraction, self.seed)
        if valid is None or not self.refit:
            epochs = self.max_epochs
            if self.validation is None and valid is None and self._starts_from_prior:
                epochs = min(epochs, self._plan_epochs(len(log)))
            self.history_ = self._train(fit, log, valid, epochs, type(self).__name__)
            return
        # One member determines the epoch count; then all members train on every answer.
        members = 1 if fit.previous is None else self.members
        pilot = clone(self).set_params(members=members, refit=False)
        self.history_ = pilot._fit_inplace(replace(fit, given=(log, valid))).history_
        self._train(fit, fit.log, None, find_best_epoch(self.history_), "GraphKT refit")

    def _plan_epochs(self, answer_count: int) -> int:
        epochs = FineTuningPlan.from_answer_count(answer_count).epochs
        if not self.layers:
            return epochs
        if answer_count >= LARGE_LOG_ANSWERS:
            return max(round(_LAYERS_PROCESSED_ANSWERS / answer_count), epochs)
        return epochs + _LAYERS_EXTRA_EPOCHS

    def _load_prior(self, fit: Fit) -> None:
        self.evidence_ = self._build_prior_pipeline()
        self.embedding_ = self._fit_embedding(fit)
        self.trained_ = np.zeros(fit.log.num_questions, bool)
        self.weights_ = copy_weights(self._build_initial_network())

    def _build_prior_pipeline(self) -> FeaturePipeline:
        scales = load_pretrained_prior().scales
        return FeaturePipeline.from_catalog(self.catalog_, self.seed, self.without, scales)

    def _build_initial_network(self) -> Network:
        network = super()._build_initial_network()
        if self._starts_from_prior and isinstance(network.head, GraphKTHead):
            prior = load_pretrained_prior()
            scales, outcome_dim = prior.scales, self.evidence_.statistics.outcome_dim
            sizes = len(scales.names), outcome_dim, prior.dim, prior.member_count
            head = load_fitted_network(
                lambda: GraphKTHead(*sizes, delay_dim=scales.delay_dim), "cpu", prior.head
            )
            columns = find_feature_indices(self.evidence_.names, scales.names)
            network.head.start_from(head, columns.tolist())
        return network

    def _build_schedule(self, fit: Fit, epochs: int) -> Schedule:
        schedule = super()._build_schedule(fit, epochs)
        if not self._starts_from_prior:
            return schedule
        # Forgetting is lower when more of all answers are in this log, as targets or history.
        answer_count = int(self.counts_.sum())
        available_fraction = min(len(fit.log.question) / answer_count, 1)
        lr_factor = FineTuningPlan.from_answer_count(answer_count).lr_factor
        lr_factor *= _LAYERS_LR_FACTOR if self.layers else 1
        lr_factor *= _DECK_LR_FACTOR if self.evidence_.is_personal_deck else 1
        return replace(schedule, lr=self.lr * lr_factor * available_fraction)

    @property
    def _window_length(self) -> int | None:  # type: ignore[override]
        return _DECK_WINDOW_LENGTH if self.evidence_.is_personal_deck else None

    def _train(self, fit: Fit, log: Log, valid: Log | None, epochs: int, name: str) -> list[Epoch]:
        pipeline = None
        if fit.previous is not None:
            pipeline = fit.previous.evidence_.reindex_skill_sets(fit.former_sets)
        elif self._starts_from_prior:
            pipeline = self._build_prior_pipeline()
        self.evidence_, self._folds = FeaturePipeline.fit(log, self.seed, self.without, pipeline)
        if (questions := self._list_vector_questions(fit.previous)) is not None:
            self.vector_questions_ = questions
        history = super()._train(fit, log, valid, epochs, name)
        self._folds = None
        return history

    @property
    def _has_delay_features(self) -> bool:
        return self.evidence_.scales.delay_dim > 0

    @property
    def _feature_dim(self) -> int:
        return len(self.evidence_.names)

    def _build_row_inputs(
        self, log: Log, items: IndexedQuestions, states: States, training: bool
    ) -> RowInputs:
        folds = self._folds if training else None
        return RowInputs(*self.evidence_.transform(log, items, states, folds))

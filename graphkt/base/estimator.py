"""The base class of models and embeddings, which fits on a `Log` and records what the fit read."""

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self, get_args

import numpy as np

from graphkt import storage
from graphkt.arguments import Natural, checked, require
from graphkt.base.fit_record import FitRecord
from graphkt.base.fitted_state import as_fitted as as_fitted
from graphkt.base.params import serialize_settings
from graphkt.base.serialization import SerializationMixin
from graphkt.base.training_hashes import OVERLAP_HINTS, MissingHashes, OverlapResult, TrainingHashes
from graphkt.data import Catalog
from graphkt.errors import DataError, SettingError
from graphkt.graph.array_graph import ArrayGraph
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.storage import PathLike
from graphkt.training.callbacks import Callback, Callbacks
from graphkt.training.checkpoint import Checkpoint
from graphkt.utils.built_in import is_built_in, mark_built_in
from graphkt.utils.distributed import is_main_process
from graphkt.utils.logging import format_count, log_info
from graphkt.utils.threads import handle_cpu_contention

_MAX_VALIDATION_ANSWERS = 500_000
_MIN_STUDENTS_TO_SPLIT = 5
# These control training only, so they may change between `fit` and `partial_fit`.
_TRAINING_SETTINGS = (
    "batch_size device draws dropout l2 lr max_epochs max_iterations patience refit restarts "
    "seed sweeps validation weight_decay"
)


@dataclass
class Fit:
    """The argument of `learn`.

    Attributes:
        log: All data to learn from. Its `is_target` rows count; the others are history.
        previous: In `partial_fit`, the fitted model to continue from; otherwise None.
    """

    log: Log
    given: tuple[Log, Log] | None  # the training and validation sets, if the user passed both
    checkpoint: Checkpoint
    previous: Any = None
    stage: str = ""  # distinguishes the checkpoints of several submodels
    callbacks: Callbacks = field(default_factory=Callbacks)

    def for_submodel(self, stage: str, previous: Any = None, log: Log | None = None) -> "Fit":
        """Return the `Fit` of a submodel, on the same answers or on their subset `log`."""
        user_split = self.given if log is None else None
        log = self.log if log is None else log
        return Fit(log, user_split, self.checkpoint, previous, self.stage + stage, self.callbacks)

    def parts(self, share: float, seed: int) -> tuple[Log, Log | None]:
        """Return a training set and a validation set of the fraction `share`, split in the way
        that `log` itself was."""
        if self.given is not None:
            return self.given
        if not share:
            return self.log, None
        by = self.log.split_by
        if by == "student" and self.log.num_students < _MIN_STUDENTS_TO_SPLIT:
            by = "time"
        try:
            fraction = min(share, _MAX_VALIDATION_ANSWERS / len(self.log))
            train, valid = self.log.split(fraction, by, seed, self.log.split_blind)
        except DataError:  # too few answers to hold any out
            return self.log, None
        return (train, valid) if valid.scored().any() else (self.log, None)

    @functools.cached_property
    def former_sets(self) -> np.ndarray:
        """For each set of skills, the index of the `previous` model's set that it continues, or
        -1."""
        return self.log.catalog.map_previous_skill_sets(self.previous.catalog_)


def count_question_answers(log: Log) -> np.ndarray:
    """Return each question's number of target rows in `log`."""
    return np.bincount(log.question[log.is_target], minlength=log.num_questions)


@mark_built_in
class Estimator(SerializationMixin):
    """The base of models and embeddings. `learn` sets attributes that end in `_`, and those are
    saved."""

    can_update: ClassVar[bool] = False  # whether `learn` continues from `fit.previous`
    seed: int
    catalog_: Catalog
    counts_: np.ndarray  # each question's number of training answers
    seen_: list[TrainingHashes | MissingHashes]
    record_: FitRecord = FitRecord()
    _tutoring_graph_parts: ClassVar[tuple[GraphPart, ...]] = ()

    def __init_subclass__(cls, built_in: bool = False, **options: object) -> None:
        super().__init_subclass__(**options)
        # A model's class name is public and so stable, and serves as its type tag in files.
        tag = mark_built_in(cls).__name__ if built_in else f"user.{cls.__name__}"
        storage.storable(tag, 2, "settings fitted identity")(cls)

    def learn(self, fit: Fit) -> None:
        """Set attributes that end in `_`, from `fit.log`. Users call `fit`, which calls this."""
        raise NotImplementedError(f"{type(self).__name__} needs a method learn(fit)")

    @checked
    def fit(
        self,
        log: Log,
        valid: Log | None = None,
        *,
        checkpoint: PathLike | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> Self:
        """Fit on the answers of `log`.

        Args:
            valid: Answers for early stopping, instead of a fraction of `log`. They count as
                fitted on.
            checkpoint: A file that stores the progress. If it exists, the fit resumes from it.
            callbacks: Functions to call after each epoch, with a dict of `model` (the name of
                the stage), `epoch`, `loss` and, with validation, `metric` and `score`. One that
                returns True ends that stage, which keeps its best weights.
        """
        return self._fit_copy(log, valid, checkpoint, callbacks=callbacks)

    @checked
    def partial_fit(
        self,
        log: Log,
        valid: Log | None = None,
        *,
        checkpoint: PathLike | None = None,
        callbacks: Sequence[Callback] = (),
    ) -> Self:
        """Continue training on the new answers in `log`, which may have new students, questions
        and skills."""
        if not self.__sklearn_is_fitted__():
            return self.fit(log, valid, checkpoint=checkpoint, callbacks=callbacks)
        if not self.can_update:
            raise SettingError(
                f"{type(self).__name__} would forget its previous fit: call fit on all the "
                "answers. A model whose learn continues from fit.previous sets can_update = True."
            )
        previous = self._take_snapshot()
        self._require_same_settings(previous)
        finding = "the model was already fitted on"
        for new_log in [log] if valid is None else [log, valid]:
            _require_new_answers(new_log, previous.seen_, finding, "count twice")
        return self._fit_copy(log, valid, checkpoint, previous, callbacks=callbacks)

    def _require_same_settings(self, previous: "Estimator") -> None:
        current = serialize_settings(self)
        for name, fitted_value in serialize_settings(previous).items():
            may_change = name.split("__")[-1] in _TRAINING_SETTINGS.split()
            if current.get(name) != fitted_value and not may_change:
                raise SettingError(
                    f"{name} was {fitted_value!r} in the fit that partial_fit would continue, and "
                    f"is {current.get(name)!r} now. Set it back, or call fit to start again."
                )

    def _fit_copy(
        self,
        log: Log,
        valid: Log | None,
        checkpoint: PathLike | None = None,
        previous: Self | None = None,
        *,
        stop_only: bool = False,
        callbacks: Sequence[Callback] = (),
    ) -> Self:
        """Fit a new instance and adopt its attributes, so that a failure leaves `self` unchanged.

        With `stop_only`, `valid` is used for early stopping and nothing else.
        """
        for subset in (log, valid):
            if subset is not None and not subset.labelled:
                raise DataError(
                    f"{subset.name} has answers without labels, which cannot be fitted on"
                )
        log._report_graph_mutation()
        catalog = log.catalog if valid is None else log.catalog.union(valid.catalog)
        if previous is not None:
            catalog = previous._extend_catalog(catalog)
        log, user_split = log.in_catalog(catalog), None
        if valid is not None:
            hashes, finding = [TrainingHashes.from_log(log)], "valid shares answers with the log:"
            _require_new_answers(valid, hashes, finding, "bias early stopping")
            user_split = log, valid.in_catalog(catalog)
            log = log.extended(user_split[1], repeats="attempts")
        fitted = type(self)(**self.get_params(deep=False))
        fitted._check_settings()
        fitted._log_unread_edits(log)
        fitted.seen_ = [TrainingHashes.from_log(log), *(previous.seen_ if previous else ())]
        previous_identity = None if previous is None or checkpoint is None else previous._identity
        fit_key = [type(self).__name__, serialize_settings(self), log, valid, previous_identity]
        progress = Checkpoint(checkpoint, fit_key)
        training_log = user_split[0] if user_split and stop_only else log
        fit = Fit(training_log, user_split, progress, previous, callbacks=Callbacks(callbacks))
        with handle_cpu_contention():
            fitted._fit_inplace(fit)
        if callbacks and not fit.callbacks.epoch_count:
            log_info(f"{type(self).__name__} trained no epoch, so no callback was called")
        record = (previous or fitted).record_
        graphs = fitted._list_user_graphs(log)
        fitted.record_ = record.add_fit(log, fitted._get_read_parts(), graphs)
        self._adopt_fit(fitted)
        return self

    def _list_graph_parts(self) -> Collection[GraphPart]:
        """Return the parts of a user's graph, other than tags, that the built-in code reads."""
        return ()

    def _can_read_everything(self) -> bool:
        """Return whether a user-defined `learn` or `trace` receives the whole log."""
        methods = (getattr(type(self), name, Estimator.learn) for name in ("learn", "trace"))
        return not all(map(is_built_in, methods))

    def _get_read_parts(self) -> Collection[GraphPart]:
        return get_args(GraphPart) if self._can_read_everything() else self._list_graph_parts()

    def _list_user_graphs(self, log: Log) -> list[ArrayGraph]:
        """Return the user's nodes and edges that the fit on `log` has read."""
        if log.edits is None:
            return []
        return [log.edits.select_graph(self._get_read_parts()).reindex_nodes(self.catalog_)]

    def _list_columns(self, log: Log) -> list[str]:
        """Return the further columns and attributes that the built-in code of this class reads by
        name, in a fit or to predict `log`. They need not exist."""
        return []

    def _list_attributes(self) -> list[str]:
        """Return the question attributes that the estimator reads without naming them."""
        reads_attributes = "question attributes" in self._list_graph_parts()
        return self.catalog_.list_usable_attributes() if reads_attributes else []

    def _log_unread_edits(self, log: Log) -> None:
        edits = log.edits.iter_parts() if log.edits else ()
        read_parts = {*self._get_read_parts(), *self._tutoring_graph_parts}
        if unread := [name for part, name in edits if part not in read_parts]:
            log_info(
                f"{type(self).__name__} does not read {', '.join(unread)}. A model on kt.GNN() "
                "reads the whole graph."
            )

    def _extend_catalog(self, catalog: Catalog) -> Catalog:
        """Return `catalog_` with the questions, skills and tags of `catalog`."""
        return self.catalog_.union(catalog)

    def _fit_inplace(self, fit: Fit) -> Self:
        """Fit this very instance. The caller records the training hashes."""
        self._check_settings()
        self._init_fitted_state()
        self.catalog_, self.counts_ = fit.log.catalog, count_question_answers(fit.log)
        if fit.previous is not None:
            self.counts_[: len(fit.previous.counts_)] += fit.previous.counts_
        old_names = set(vars(self))
        self.learn(fit)
        new_names = (n for n in vars(self) if n not in old_names and not hasattr(type(self), n))
        self._unsaved_names = tuple(name for name in new_names if "_" not in (name[0], name[-1]))
        return self

    def _check_settings(self) -> None:
        require("seed", getattr(self, "seed", 0), Natural)
        super()._check_settings()

    @as_fitted
    def count_seen(self, log: Log) -> int:
        """Return how many answers of `log` this model, or a model inside it, was fitted on."""
        return int(OverlapResult.from_log(log, self.seen_).seen.sum())

    @checked
    def save(self, path: PathLike, *, seen: bool = True) -> None:
        """Write one safetensors file to `path`. An existing file is replaced atomically.

        Args:
            seen: With False, leave out the hashes of the training answers. The model is then
                smaller and serves the same learners, but none of its scores can be verified.
        """
        snapshot = self._take_snapshot()
        if not seen:
            _ = snapshot._identity  # cached now, since it covers the hashes
            snapshot.seen_, snapshot.record_ = [MissingHashes()], snapshot.record_.drop_hashes()
        if is_main_process():
            storage.write_object(path, "model", snapshot)


def _require_new_answers(
    log: Log, hashes: Iterable[TrainingHashes | MissingHashes], finding: str, consequence: str
) -> None:
    """Raise `DataError` if `log` repeats answers in `hashes`. The two texts form its message."""
    overlap = OverlapResult.from_log(log, hashes)
    seen_count = int(overlap.seen.sum())
    # By passing a history, the user has stated that these answers come later.
    if seen_count and (overlap.is_certain or not log.history.any()):
        message = f"{finding} {seen_count:,} of these answers, which would {consequence}."
        raise DataError(f"{message} Pass only new ones.", *OVERLAP_HINTS)
    if uncertain_count := seen_count + int(overlap.unverified.sum()):
        answers = format_count(uncertain_count, "answer")
        log_info(f"{answers} may repeat earlier ones, and will be taken as new")

"""GraphKT's features under logistic regression."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from scipy.special import expit

from graphkt.arguments import Natural, NonNegative
from graphkt.base.estimator import Fit, as_fitted
from graphkt.data import IndexedQuestions
from graphkt.features.dense.extractor import FORGETTING_NAMES
from graphkt.features.dense.names import find_feature_indices
from graphkt.features.dense.pipeline import FeaturePipeline
from graphkt.features.dense.pretrained import load_pretrained_prior
from graphkt.features.ingredients import Ingredient
from graphkt.features.student_sums import State, States, TraceResult, as_states
from graphkt.graph.overlay import GraphPart
from graphkt.log import Log
from graphkt.model import Model
from graphkt.models.search_spaces import Trial
from graphkt.solvers.laplace import Gaussian
from graphkt.solvers.logistic import fit_logistic_posterior
from graphkt.utils.logging import log_info

_MAX_FIT_ROWS = 1_000_000  # enough for about a hundred coefficients
_MIN_L2 = 1e-3  # some features never vary in a log
_INTERCEPT_L2 = 10.0

_SCOPE_LABELS = {
    "all": "overall",
    "skills": "skill",
    "skill set": "skill_set",
    "question": "question",
    "question type": "question_type",
    "nearest ids": "narrow_id_window",
    "nearby ids": "wide_id_window",
}
_SUMMARY_LABELS = {
    "any answers": "has_answers",
    "log answers": "log_answer_count",
    "log wins": "log_correct_count",
    "log fails": "log_incorrect_count",
    "ability": "ability",
    "slow residual": "residual_slow_decay",
    "quick residual": "residual_fast_decay",
    "last residual": "last_residual",
    "recent wins": "decayed_correct_count",
    "last difficulty": "last_difficulty",
    "log answers since": "log_answer_lag",
    "log time since": "log_time_lag",
}
_OUTCOME_LABELS = {
    "slowness": "response_time",
    "gap": "time_gap",
    "credit": "partial_credit",
    "hints": "hint_count",
    "attempts": "attempt_count",
    "option": "option",
}
# From the name that model files store for a feature to its label in `coefficients`.
_FEATURE_LABELS = {
    "asked: difficulty": "difficulty",
    "asked: difficulty without neighbours": "difficulty_without_neighbours",
    "asked: difficulty of its skills": "skill_difficulty",
    "asked: doubt about it": "difficulty_posterior_std",
    "asked: log training answers": "question_log_training_count",
    "audience: usual ability": "respondent_mean_ability",
    "audience: usual log answers": "respondent_mean_log_answer_count",
    "audience: usual log answers on the skill set": "respondent_mean_skill_set_log_answer_count",
    "time: usual log response time": "question_mean_log_response_time",
    "transitions: log count": "transition_log_count",
    "transitions: share": "transition_fraction",
    "transitions: share × last residual": "transition_fraction_x_last_residual",
    "transitions: co-residual": "transition_residual_covariance",
    "transitions: co-residual × last residual": "transition_residual_covariance_x_last_residual",
    "context: after the last answer": "context_effect_of_previous_answer",
    "context: at this repeat": "context_effect_of_repeat_count",
    "context: this far into its skills": "context_effect_of_skill_set_count",
    "course: log training answers": "course_log_training_count",
    "course: spread of difficulty": "course_difficulty_std",
    **{
        f"{scope}: {summary}": f"{scope_label}_{label}"
        for scope, scope_label in _SCOPE_LABELS.items()
        for summary, label in _SUMMARY_LABELS.items()
    },
    **{
        f"outcomes: recent {outcome} on {scope}": f"{_SCOPE_LABELS[scope]}_recent_{label}_deviation"
        for scope in ("all", "skill set")
        for outcome, label in _OUTCOME_LABELS.items()
    },
    **{name: re.sub(r"\W+", "_", name) for name in FORGETTING_NAMES},
}


class LogisticKT(Model, built_in=True):
    """The fast, explainable baseline: σ(w·x) on the features that `GraphKT` reads.

    No delay feature has a positive coefficient, so its forgetting curves never rise either.

    Args:
        l2: The L2 penalty that shrinks the standardised features' coefficients towards those that
            were learned from simulated courses.
        without: Feature groups to omit, as in `GraphKT`.

    Example:
        kt.LogisticKT().fit(train).coefficients()
    """

    can_update = True
    has_forgetting_curves = True
    evidence_: FeaturePipeline
    coefficients_: np.ndarray  # the intercept is last
    precision_: np.ndarray  # of their posterior

    def __init__(
        self, l2: NonNegative = 300.0, *, without: Sequence[Ingredient] = (), seed: Natural = 0
    ) -> None:
        self.l2 = l2
        self.without = without
        self.seed = seed

    def learn(self, fit: Fit) -> None:
        log_info("LogisticKT: fitting on cpu")
        if (previous := fit.previous) is None:
            scales = load_pretrained_prior().scales
            pipeline = FeaturePipeline.from_catalog(self.catalog_, self.seed, self.without, scales)
        else:
            pipeline = previous.evidence_.reindex_skill_sets(fit.former_sets)
        self.evidence_, folds = FeaturePipeline.fit(fit.log, self.seed, self.without, pipeline)
        sample = fit.log.sample(_MAX_FIT_ROWS, self.seed)
        x = self.evidence_.transform(sample, self.catalog_.items, None, folds)[0][sample.is_target]
        correct = sample.correct[sample.is_target]
        if previous is None:
            prior = self._build_prior()
        else:
            prior = Gaussian(previous.coefficients_, previous.precision_)
        delay_dim = self.evidence_.scales.delay_dim
        self.coefficients_, self.precision_ = fit_logistic_posterior(x, correct, prior, delay_dim)

    def _build_prior(self) -> Gaussian:
        pretrained, names = load_pretrained_prior(), self.evidence_.names
        columns = [*find_feature_indices(names, available=pretrained.scales.names), -1]
        precision = np.append(np.full(len(names), max(self.l2, _MIN_L2)), _INTERCEPT_L2)
        return Gaussian(pretrained.coefficients[columns], np.diag(precision))

    @property
    def _has_delay_features(self) -> bool:
        return self.evidence_.scales.delay_dim > 0

    def _list_graph_parts(self) -> Collection[GraphPart]:
        return ["question attributes"]

    def _list_columns(self, log: Log) -> list[str]:
        return self.evidence_.list_columns(log)

    def trace(
        self, log: Log, items: IndexedQuestions, state: State | None
    ) -> tuple[np.ndarray, State]:
        probabilities, next_states = self._trace_batch(log, items, as_states(log, state))
        return probabilities, next(next_states, {})

    def _trace_batch(self, log: Log, items: IndexedQuestions, states: States) -> TraceResult:
        x, _, next_states = self.evidence_.transform(log, items, states)
        weights = self.coefficients_.astype(np.float32)
        return expit(x @ weights[:-1] + weights[-1]), next_states

    @as_fitted
    def coefficients(self) -> pd.DataFrame:
        """Return the change in the logit per standard deviation of each feature, largest first."""
        features = pd.Index(self.evidence_.names, name="feature").map(_FEATURE_LABELS.__getitem__)
        table = pd.DataFrame({"coefficient": self.coefficients_[:-1]}, features)
        return table.sort_values("coefficient", key=np.abs, ascending=False)

    def search_space(self, trial: Trial) -> dict[str, object]:
        return {"l2": trial.suggest_float("l2", 3, 10_000, log=True)}

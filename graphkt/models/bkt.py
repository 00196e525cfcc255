"""Bayesian Knowledge Tracing."""

from dataclasses import KW_ONLY, field

import numpy as np
import pandas as pd

from graphkt.arguments import Count, Natural
from graphkt.base.estimator import Fit, as_fitted
from graphkt.base.params import generate_init
from graphkt.data import IndexedQuestions
from graphkt.features.student_sums import State
from graphkt.log import Log
from graphkt.model import Model
from graphkt.models.search_spaces import Trial
from graphkt.solvers import bkt
from graphkt.utils import ragged
from graphkt.utils.logging import log_info

_DEFAULTS = {"prior": 0.5, "learn": 0.1, "forget": 0.02, "guess": 0.25, "slip": 0.1}
_PSEUDO_COUNT = 1.0  # at the defaults, so that a skill with few answers avoids 0 and 1


@generate_init
class BKT(Model, built_in=True):
    """Bayesian Knowledge Tracing (Corbett and Anderson 1994): a two-state HMM for each skill.

    P(right) = L(1 - slip) + (1 - L)guess. After an answer L is updated by Bayes' rule, and then
    L ← L(1 - forget) + (1 - L)learn. It is fitted by EM, with guess + slip < 1.

    Args:
        joint: The rule for a question with several skills. By default their set is a skill of
            its own, as in `DKT("skill")`. With False, and for a set that is new, the answer is
            evidence for each skill, and its probability is the mean of theirs.
        forgets: Also fit `forget`, which is otherwise 0.
        restarts: Further fits from random starts; each skill keeps the one of highest likelihood.

    Example:
        kt.BKT().fit(train).parameters()
    """

    forgets: bool = False
    _: KW_ONLY
    joint: bool = True
    restarts: Natural = 0
    max_iterations: Count = 300
    seed: Natural = 0

    can_update = True
    parameters_: np.ndarray = field(init=False)
    tallies_: np.ndarray = field(init=False)
    log_likelihood_: float = field(init=False)

    @property
    def _chain_names(self) -> list[str]:
        """The name of each chain. With `joint`, chain 0 is for skills that never occur alone."""
        catalog = self.catalog_
        if not self.joint:
            return ["", *catalog.skills]
        _, first = np.unique(catalog.items.skill_set, return_index=True)
        return ["", *(";".join(catalog.describe_question(question)[0]) for question in first)]

    def _map_chains(self, items: IndexedQuestions) -> tuple[np.ndarray, np.ndarray]:
        """Return the chains that each question of `items` observes, as offsets and indices."""
        if not self.joint:
            return items.offsets, items.skills.astype(np.int64)
        if (items.skill_set >= 0).all():
            return np.arange(len(items) + 1), items.skill_set + 1
        fitted = self.catalog_.items
        single = np.flatnonzero(np.diff(fitted.offsets) == 1)
        single_skill_chain = np.zeros(len(self.catalog_.skills) + 1, np.int64)
        single_skill_chain[fitted.skills[fitted.offsets[single]]] = fitted.skill_set[single] + 1
        is_new = items.skill_set < 0
        starts = items.offsets[:-1]
        stops = np.where(is_new, items.offsets[1:], starts + 1)
        offsets, tags = ragged.concatenate_ranges(starts, stops)
        owners = ragged.compute_list_indices(offsets)
        skill_chain = single_skill_chain[items.skills[tags]]
        return offsets, np.where(is_new[owners], skill_chain, items.skill_set[owners] + 1)

    def learn(self, fit: Fit) -> None:
        log_info("BKT: fitting by EM on cpu")
        log = fit.log
        chain_count = 1 + (self.catalog_.num_skill_sets if self.joint else log.num_skills)
        offsets, chains = self._map_chains(self.catalog_.items)
        observations, bounds = bkt.group_observations(
            log.offsets, log.history, log.question, log.correct, offsets, chains, chain_count
        )
        defaults = np.array([_DEFAULTS[name] for name in bkt.PARAMETERS])
        if not self.forgets:
            defaults[bkt.FORGET] = 0
        pseudo_counts = _PSEUDO_COUNT * np.array([defaults, np.ones_like(defaults)])
        prior_counts = np.tile(pseudo_counts, (chain_count, 1, 1))
        best_parameters = np.tile(defaults, (chain_count, 1))
        if fit.previous is not None:
            continued, sources = self._match_previous_chains(fit)
            prior_counts[continued] = fit.previous.tallies_[sources]
            best_parameters[continued] = fit.previous.parameters_[sources]
        rng = np.random.default_rng(self.seed)
        random_starts = (
            2 * defaults * rng.uniform(0.05, 0.95, (self.restarts, *best_parameters.shape))
        )
        best_likelihood = np.full(chain_count, -np.inf)
        best_counts = prior_counts.copy()
        for parameters in (best_parameters.copy(), *random_starts):
            likelihood, counts = bkt.fit_chains(
                observations, bounds, parameters, prior_counts, self.max_iterations
            )
            is_better = likelihood > best_likelihood
            best_parameters[is_better] = parameters[is_better]
            best_counts[is_better] = counts[is_better]
            best_likelihood[is_better] = likelihood[is_better]
        self.parameters_ = best_parameters
        self.tallies_ = best_counts
        self.log_likelihood_ = float(best_likelihood.sum())

    def _match_previous_chains(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        """Return the chains that continue from `fit.previous`, and their indices there."""
        if not self.joint:
            chains = np.arange(len(fit.previous.tallies_))
            return chains, chains
        sets = np.flatnonzero(fit.former_sets >= 0)
        return sets + 1, fit.former_sets[sets] + 1

    def trace(
        self, log: Log, items: IndexedQuestions, state: State | None
    ) -> tuple[np.ndarray, State]:
        prior = self.parameters_[:, bkt.PRIOR]
        known = prior.copy()
        if state:
            known[state["skills"]] = state["known"]
        offsets, chains = self._map_chains(items)
        answers = (log.offsets, log.horizon, log.question, log.correct)
        probabilities = bkt.filter_chains(*answers, offsets, chains, self.parameters_, known)
        visited = np.flatnonzero(known != prior)
        return probabilities, {"skills": visited, "known": known[visited]}

    @as_fitted
    def parameters(self) -> pd.DataFrame:
        """Return prior, learn, forget, guess and slip, by skill. Questions without one are under
        ""."""
        names = pd.Index(self._chain_names, name="skill")
        table = pd.DataFrame(self.parameters_, index=names, columns=list(bkt.PARAMETERS))
        _, chains = self._map_chains(self.catalog_.items)
        return table.iloc[np.unique(chains)]

    def search_space(self, trial: Trial) -> dict[str, object]:
        return {
            "forgets": trial.suggest_categorical("forgets", [False, True]),
            "joint": trial.suggest_categorical("joint", [False, True]),
            "restarts": trial.suggest_int("restarts", 0, 4),
        }

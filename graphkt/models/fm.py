"""Factorization machines."""

from dataclasses import KW_ONLY, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from graphkt.arguments import Count, Natural, NonNegative
from graphkt.base.estimator import Fit
from graphkt.base.params import generate_init
from graphkt.data import IndexedQuestions
from graphkt.features.sparse.encoder import FeatureEncoder, FeatureSpec
from graphkt.features.student_sums import State
from graphkt.log import Log
from graphkt.models.search_spaces import Trial
from graphkt.models.sparse_base import SparseModel
from graphkt.solvers import gibbs
from graphkt.solvers.gibbs import Link
from graphkt.solvers.logistic import build_flat_prior, fit_logistic
from graphkt.solvers.pseudo_counts import compute_pseudo_count
from graphkt.utils.logging import log_info

if TYPE_CHECKING:
    from graphkt.models.deepfm import DeepFM
    from graphkt.training.runtime import Device


@generate_init
class FM(SparseModel, built_in=True):
    """A factorization machine (Rendle 2010) on encoded features; see `FeatureEncoder`.

    p = ψ(w₀ + Σ wₖxₖ + Σₖ<ₗ xₖxₗ⟨vₖ, vₗ⟩). With the probit link it is Bayesian, fitted by Gibbs
    sampling, and predicts the mean over the retained draws. With the logit link, rank 0 is logistic
    regression, solved exactly, and a higher rank is trained as a `DeepFM` without its deep part.

    Args:
        features: Names of fields. By default, the log's own default fields.
        l2: The penalty of logistic regression, which is scikit-learn's 1 / C.
        sweeps, draws: The length of the chain, and how many draws are retained.
        device: For a logit machine of a higher rank, and for `pebg`. All else runs on the CPU.

    Example:
        kt.FM(["student", "question", "skills", "format*client"], rank=10).fit(train)
    """

    features: FeatureSpec = None
    rank: Natural = 10
    link: Link = "probit"
    _: KW_ONLY
    l2: NonNegative = 3.0
    sweeps: Count = 200
    draws: Count = 40
    seed: Natural = 0
    device: "Device" = None

    draws_: np.ndarray = field(init=False)
    precision_: np.ndarray = field(init=False)
    trained_: "DeepFM" = field(init=False)
    _fields: ClassVar[FeatureSpec] = None  # used if `features` is None

    def learn(self, fit: Fit) -> None:
        features = self._fields if self.features is None else self.features
        if self.link == "logit" and self.rank:
            self._fit_by_gradient(fit, features)
            return
        self._fit_encoder(features, fit.log, fit.previous)
        x, correct = self.encoder_.build_matrix(fit.log), fit.log.correct[fit.log.is_target]
        posterior = None if fit.previous is None else fit.previous._reindex_posterior(self.encoder_)
        name = type(self).__name__
        if self.link == "probit":
            sampler = gibbs.GibbsSampler(x, correct, self.encoder_.bounds, self.rank, posterior)
            label = fit.stage + name
            self.draws_ = sampler.run(self.sweeps, self.draws, self.seed, label, fit.checkpoint)
            self.precision_ = sampler.precision
            return
        log_info(f"{name}: fitting a logistic regression on cpu")
        prior = build_flat_prior(x.shape[1], self.l2, compute_pseudo_count(correct))
        if posterior is not None:
            prior[:, posterior.features] = posterior.mean[:, gibbs.WEIGHT], posterior.precision
        weights, self.precision_ = fit_logistic(x.astype(np.float64), correct, prior)
        self.draws_ = weights[None, :, None].astype(np.float32)

    def _reindex_posterior(self, encoder: FeatureEncoder) -> gibbs.ParameterPosterior:
        features = np.append(self.encoder_.map_columns(encoder), gibbs.INTERCEPT)
        return gibbs.ParameterPosterior(features, self.draws_.mean(axis=0), self.precision_)

    def _fit_by_gradient(self, fit: Fit, features: FeatureSpec) -> None:
        from graphkt.models.deepfm import DeepFM

        previous = None if fit.previous is None else fit.previous.trained_
        shallow = DeepFM(features, self.rank, hidden=(), seed=self.seed, device=self.device)
        self.trained_ = shallow._fit_inplace(fit.for_submodel("", previous))
        self.encoder_ = self.trained_.encoder_
        self.history_ = self.trained_.history_
        weights = self.trained_.weights_
        intercept = np.pad(weights["bias"], (0, self.rank))
        self.draws_ = np.vstack([weights["table.weight"], intercept])[None]

    def trace(
        self, log: Log, items: IndexedQuestions, state: State | None
    ) -> tuple[np.ndarray, State]:
        x, state = self.encoder_.encode(log, items, self.catalog_, state)
        return gibbs.compute_mean_probability(x, self.draws_, self.link), state

    def search_space(self, trial: Trial) -> dict[str, object]:
        if self.link == "logit" and not self.rank:
            return {"l2": trial.suggest_float("l2", 0.05, 100, log=True)}
        return {"rank": trial.suggest_int("rank", 1, 20)}

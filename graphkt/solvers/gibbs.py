"""A Gibbs sampler for the probit factorization machine, after libFM (Rendle 2012).

A table has a row for each feature: its weight, then its factors. The last row is the intercept.
"""

import time
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import expit, ndtr

from graphkt.solvers.pseudo_counts import compute_pseudo_count
from graphkt.training.checkpoint import Checkpoint
from graphkt.utils.jit import compiled
from graphkt.utils.logging import log_info

Link = Literal["logit", "probit"]
F = np.float32
WEIGHT, INTERCEPT = 0, -1  # a table's column and row
_RESIDUAL = 0  # the column of `GibbsSampler.rows` before the factors' sums
_INTERCEPT_PRECISION = 0.1
_REFRESH_EVERY = 16  # sweeps between recomputations, which remove accumulated rounding error
_SAVE_SECONDS = 5
_SCATTER = 0.05  # of the hyperprior; libFM has 1, which keeps the factors of a small field noisy
# The priors' additional weight per unit of `compute_pseudo_count`.
_PRIOR_WEIGHT_PER_PSEUDO_COUNT = 6
_MAX_DRAW_BYTES = 1 << 28
_kernel = compiled(fastmath=True, error_model="numpy")


class ParameterPosterior(NamedTuple):
    """The posterior of a previous fit, which replaces the prior of its features."""

    features: np.ndarray  # their rows in the new table, and last the intercept's
    mean: np.ndarray
    precision: np.ndarray


class GibbsSampler:
    """Draws a normal prior for each field, a latent score for each row, and the parameters.

    Args:
        bounds: The first column of each field, followed by the total width.
    """

    def __init__(
        self,
        x: sparse.csr_array,
        correct: np.ndarray,
        bounds: np.ndarray,
        rank: int,
        previous: ParameterPosterior | None = None,
    ) -> None:
        x.sum_duplicates()  # a word may occur twice in a sentence
        x.eliminate_zeros()
        self.x = x
        self.correct = correct
        self.bounds = bounds
        self.previous = previous
        # At a weight of 1 the priors are so weak that a few equal labels give certainty.
        pseudo_count = 0 if previous else compute_pseudo_count(correct)
        self.prior_weight = 1 + _PRIOR_WEIGHT_PER_PSEUDO_COUNT * pseudo_count
        self.columns = x.tocsc()
        entry_counts = np.diff(self.columns.indptr)
        self.is_used = entry_counts > 0
        if previous is not None:
            self.is_used[previous.features[:INTERCEPT]] = True
        self.table = np.zeros((x.shape[1] + 1, rank + 1), F)
        self.precision = np.ones_like(self.table)  # of each parameter, given the others
        self.field_mean = np.zeros((len(bounds) - 1, rank + 1))
        self.rows = np.zeros((x.shape[0], rank + 1), F)  # the residual, then Σ factors × value
        self.latent = np.zeros(x.shape[0], F)
        self.scratch = np.empty((rank + 2, max(entry_counts.max(), 1) + 8), F)

    def sweep(self, rng: np.random.Generator, refresh: bool = False) -> None:
        if refresh:
            _fill_rows(self.x.indptr, self.x.indices, self.x.data, self.table, self.rows)
            self.latent[:] = self.rows[:, _RESIDUAL]
            self.rows[:, _RESIDUAL] = 0
        _draw_latent(rng, self.correct, self.latent, self.rows)
        mean, self.precision = self._draw_priors(rng)
        self._draw_intercept(rng, mean[INTERCEPT, WEIGHT])
        noise = rng.standard_normal(self.table.shape, F)
        columns = (self.columns.indptr, self.columns.indices, self.columns.data)
        _draw_features(*columns, mean, self.precision, noise, self.table, self.rows, self.scratch)

    def _draw_intercept(self, rng: np.random.Generator, prior_mean: float) -> None:
        index = (INTERCEPT, WEIGHT)
        residual = self.rows[:, _RESIDUAL]
        prior_gradient = self.precision[index] * (prior_mean - self.table[index])
        gradient = residual.sum(dtype=float) + prior_gradient
        self.precision[index] += len(residual)
        noise = rng.standard_normal() / np.sqrt(self.precision[index])
        step = F(gradient / self.precision[index] + noise)
        self.table[index] += step
        residual -= step

    def _draw_priors(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw each parameter's prior mean and precision from its field's normal-gamma."""
        starts = self.bounds[:-1]
        values = self.table[:INTERCEPT] * self.is_used[:, None]
        count = np.add.reduceat(self.is_used, starts, dtype=int)[:, None] + 1
        total = np.add.reduceat(values, starts)
        squares = np.add.reduceat(values * values, starts)
        scatter = squares - 2 * self.field_mean * total + count * self.field_mean**2
        scatter = self.prior_weight * _SCATTER + np.maximum(scatter, 0)
        field_precision = rng.gamma((self.prior_weight + count) / 2, 2 / scatter)
        self.field_mean = rng.normal(total / count, 1 / np.sqrt(count * field_precision))
        mean = self._expand_to_features(self.field_mean, intercept=0)
        intercept_precision = self.prior_weight * _INTERCEPT_PRECISION
        precision = self._expand_to_features(field_precision, intercept_precision)
        if self.previous is not None:
            mean[self.previous.features] = self.previous.mean
            precision[self.previous.features] = self.previous.precision
        return mean, precision

    def _expand_to_features(self, by_field: np.ndarray, intercept: float) -> np.ndarray:
        rows = np.concatenate([by_field, np.full_like(by_field[:1], intercept)], dtype=F)
        return rows.repeat([*np.diff(self.bounds), 1], axis=0)

    def run(
        self, sweep_count: int, draw_count: int, seed: int, name: str, checkpoint: Checkpoint
    ) -> np.ndarray:
        """Return `[draws, features + 1, rank + 1]`: means over runs of sweeps after burn-in."""
        burn_in = sweep_count // 5
        max_draws = max(_MAX_DRAW_BYTES // self.table.nbytes, 1)
        draw_count = min(draw_count, sweep_count - burn_in, max_draws)
        sums = np.zeros((draw_count, *self.table.shape), F)
        counts = np.zeros(draw_count, F)
        factors = self.table[:INTERCEPT, 1:]
        factors[:] = np.random.default_rng(seed).normal(0, 0.1, factors.shape)
        if self.previous is not None:
            self.table[self.previous.features] = self.previous.mean
        completed_count = 0
        if stage := checkpoint.stages.get(name):
            completed_count, self.table, self.field_mean, self.precision, sums, counts = stage
        log_info(f"{name}: {sweep_count} Gibbs sweeps on cpu")
        last_save_time = time.perf_counter()
        for sweep in range(completed_count, sweep_count):
            self.sweep(np.random.default_rng([seed, sweep]), refresh=sweep % _REFRESH_EVERY == 0)
            if sweep >= burn_in:
                draw = (sweep - burn_in) * draw_count // (sweep_count - burn_in)
                sums[draw] += self.table
                counts[draw] += 1
            completed_count = sweep + 1
            is_due = time.perf_counter() > last_save_time + _SAVE_SECONDS
            if (is_due and completed_count % _REFRESH_EVERY == 0) or completed_count == sweep_count:
                stage = [completed_count, self.table, self.field_mean, self.precision, sums, counts]
                checkpoint.save_stage(name, stage)
                log_info(f"{name}: sweep {completed_count} of {sweep_count}")
                last_save_time = time.perf_counter()
        return sums / counts[:, None, None]


def compute_mean_probability(x: sparse.csr_array, draws: np.ndarray, link: Link) -> np.ndarray:
    """Return ψ(w₀ + Σ wₖxₖ + Σₖ<ₗ xₖxₗ⟨vₖ, vₗ⟩) for each row of `x`, averaged over `draws`."""
    x.sum_duplicates()
    scores = _score_draws(x.indptr, x.indices, x.data, draws)
    return np.asarray((expit if link == "logit" else ndtr)(scores).mean(axis=0, dtype=float))


@_kernel
def _score_draws(
    offsets: np.ndarray, features: np.ndarray, values: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    scores = np.empty((len(draws), len(offsets) - 1), F)
    rows = np.empty((scores.shape[1], draws.shape[2]), F)
    for draw in range(len(draws)):
        _fill_rows(offsets, features, values, draws[draw], rows)
        for row in range(len(rows)):
            scores[draw, row] = rows[row, 0]
    return scores


@_kernel
def _fill_rows(
    offsets: np.ndarray,
    features: np.ndarray,
    values: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Write each row's score to `rows`, followed by the sums of its factors."""
    width = table.shape[1]
    for row in range(len(rows)):
        score = table[INTERCEPT, WEIGHT]
        for k in range(1, width):
            rows[row, k] = 0
        for entry in range(offsets[row], offsets[row + 1]):
            feature, value = features[entry], values[entry]
            score += table[feature, WEIGHT] * value
            for k in range(1, width):
                term = table[feature, k] * value
                score += term * rows[row, k]
                rows[row, k] += term
        rows[row, 0] = score


@_kernel
def _draw_latent(
    rng: np.random.Generator, correct: np.ndarray, latent: np.ndarray, rows: np.ndarray
) -> None:
    """Draw `latent` from a normal around each score, truncated to the side of the row's label."""
    for row in range(len(latent)):
        score = latent[row] - rows[row, _RESIDUAL]
        side = 2 * correct[row] - 1
        lower_bound = -side * score
        while True:
            if lower_bound < 0.3:
                noise = rng.standard_normal()
                if noise > lower_bound:
                    break
            else:  # far in the tail, propose from an exponential (Robert 1995)
                rate = (lower_bound + np.sqrt(lower_bound * lower_bound + 4)) / 2
                noise = lower_bound + rng.standard_exponential() / rate
                if 2 * rng.standard_exponential() > (noise - rate) ** 2:
                    break
        rows[row, _RESIDUAL] = side * noise
        latent[row] = score + side * noise


@_kernel
def _draw_features(
    offsets: np.ndarray,
    entry_rows: np.ndarray,
    values: np.ndarray,
    mean: np.ndarray,
    precision: np.ndarray,
    noise: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Draw each parameter in `table` from its conditional distribution.

    `precision` holds the prior's on entry, and the posterior's on return. A feature's rows are
    gathered once for all its parameters, so that the sums are vectorized.
    """
    width = table.shape[1]
    residual, slope = scratch[_RESIDUAL], scratch[width]
    steps = np.empty(width, F)
    for feature in range(len(offsets) - 1):
        feature_rows = entry_rows[offsets[feature] : offsets[feature + 1]]
        x = values[offsets[feature] : offsets[feature + 1]]
        if not len(x):  # without data, a parameter is its prior's mean
            for k in range(width):
                table[feature, k] = mean[feature, k]
            continue
        for i in range(len(x)):
            for k in range(width):
                scratch[k, i] = rows[np.uintp(feature_rows[i]), k]
        for k in range(width):
            old, sums = table[feature, k], scratch[k]
            gradient = hessian = F(0)
            for i in range(len(x)):
                slope[i] = x[i] if k == WEIGHT else x[i] * (sums[i] - x[i] * old)
                gradient += slope[i] * residual[i]
                hessian += slope[i] * slope[i]
            gradient += precision[feature, k] * (mean[feature, k] - old)
            hessian += precision[feature, k]
            steps[k] = step = gradient / hessian + noise[feature, k] / np.sqrt(hessian)
            table[feature, k] = old + step
            precision[feature, k] = hessian
            for i in range(len(x)):
                residual[i] -= step * slope[i]
        for i in range(len(x)):
            row = np.uintp(feature_rows[i])
            rows[row, _RESIDUAL] = residual[i]
            for k in range(1, width):
                rows[row, k] += x[i] * steps[k]

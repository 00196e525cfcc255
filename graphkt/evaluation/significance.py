"""Paired tests of the gaps in AUC to a baseline, with Holm's correction."""

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

SIGNIFICANCE_LEVEL = 0.05
GAP_COLUMNS = ["gap", "gap_low", "gap_high", "p_value", "p_holm"]
_HIGHER_MARK, _LOWER_MARK = "↑", "↓"


def compute_baseline_gaps(
    aucs: pd.Series, resampled: pd.DataFrame, baseline: str, student_count: int
) -> pd.DataFrame:
    """Return `GAP_COLUMNS` by model. `resampled` has each model's bootstrap AUCs as a row.

    The bootstrap gives the standard error of a gap, and Student's t the interval and the two-sided
    p-value. Counting resamples instead would bound p below by 2 / `RESAMPLE_COUNT`, so that no
    corrected p-value of more than 12 comparisons could be significant.
    """
    gap = aucs - aucs[baseline]
    degrees = student_count - 1 or np.nan  # one student gives no estimate of the variance
    variance = (resampled - resampled.loc[baseline]).var(axis=1) * student_count / degrees
    standard_error = variance**0.5
    margin = stdtrit(degrees, 1 - SIGNIFICANCE_LEVEL / 2) * standard_error
    statistic = (gap / standard_error).mask(gap == 0, 0)  # 0 / 0 for equal predictions
    p_value = (2 * stdtr(degrees, -statistic.abs())).drop(baseline)
    columns = (gap, gap - margin, gap + margin, p_value, adjust_holm(p_value))
    return pd.DataFrame(dict(zip(GAP_COLUMNS, columns, strict=True)), aucs.index)


def adjust_holm(p_values: pd.Series) -> pd.Series:
    """Return Holm's step-down adjustment of `p_values`. A NaN stays NaN, and is not counted."""
    ascending = p_values.dropna().sort_values()
    adjusted = (ascending * np.arange(len(ascending), 0, -1)).cummax().clip(upper=1)
    return adjusted.reindex(p_values.index)


def format_significance_mark(row: pd.Series) -> str:
    """Return the mark of a table's `row` if its gap to the baseline is significant, else ""."""
    if row.get("p_holm", 1) < SIGNIFICANCE_LEVEL:
        return _HIGHER_MARK if row.gap > 0 else _LOWER_MARK
    return ""


def describe_significance_marks(baseline: str, family: str) -> str:
    """Return a caption's sentence. `family` names the comparisons that are corrected together."""
    return (
        f"{_HIGHER_MARK} and {_LOWER_MARK}: higher and lower than {baseline} at p < "
        f"{SIGNIFICANCE_LEVEL}, by a paired bootstrap t-test over students with Holm's correction "
        f"for {family}; it does not cover the variation between fits."
    )

"""The estimator checks that every model must pass. Run them on a model of your own:

    kt.checks.check_model(MyModel())

or, to see each check as a test, parametrise over `kt.checks.CHECKS` and call `check(context)`
with one shared `CheckContext(MyModel())`. The checks use simulated students and raise
`AssertionError`. One that does not apply to the model raises `unittest.SkipTest`, which pytest
reports as a skip.
"""

from graphkt.checks import (  # noqa: F401  # they register their checks in CHECKS
    attention_masks,
    contract,
    leaks,
    overconfidence,
    partial_fit,
)
from graphkt.checks.context import CHECKS, CheckContext, check_model

__all__ = ["CHECKS", "CheckContext", "check_model"]

"""The user's functions that are called after each epoch of a fit."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkt.training.history import Epoch

Callback = Callable[[dict[str, Any]], object]


@dataclass
class Callbacks:
    """The callbacks of one fit, which all of its stages share."""

    functions: Sequence[Callback] = ()
    epoch_count: int = 0  # reported so far

    def report_epoch(self, stage: str, record: Epoch) -> bool:
        """Call every function with `record`, and return whether one of them stops `stage`."""
        self.epoch_count += 1
        results = [function({"model": stage, **record}) for function in self.functions]
        # Other true values do not stop it: `lambda epoch: file.write(...)` returns a count.
        return any(result is True or result is np.True_ for result in results)

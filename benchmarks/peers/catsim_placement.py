"""catsim's ability estimates for each split and student, under maximum-information selection."""

import sys

import numpy as np
from catsim.estimation import NumericalSearchEstimator
from catsim.item_bank import ItemBank
from catsim.selection import MaxInfoSelector
from measure import print_result

inputs = np.load(sys.argv[1])
parameters, length = inputs["parameters"], int(inputs["length"])


def estimate_ability(answers):
    """Return one student's ability. `answers` is NaN for the questions that are unavailable."""
    is_available = ~np.isnan(answers)
    items, correct = ItemBank(parameters[is_available]), answers[is_available] == 1
    selector, estimator = MaxInfoSelector(), NumericalSearchEstimator()
    administered, estimate = [], 0.0
    for _ in range(length):
        state = {"item_bank": items, "administered_items": administered, "est_theta": estimate}
        administered.append(selector.select(**state))
        estimate = estimator.estimate(**state, response_vector=correct[administered].tolist())
    return float(estimate)


print_result(
    {"abilities": [[estimate_ability(answers) for answers in split] for split in inputs["answers"]]}
)

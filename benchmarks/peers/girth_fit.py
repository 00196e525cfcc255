"""girth's two-parameter model, on a matrix of students by questions."""

import sys

import numpy as np
from girth import twopl_mml
from measure import measure_usage, print_result

REPEAT_COUNT = 10
answers = np.loadtxt(sys.argv[1], int).T
twopl_mml(answers)
with measure_usage(REPEAT_COUNT) as usage:
    for _ in range(REPEAT_COUNT):
        parameters = twopl_mml(answers)
print_result(
    usage, **{name.lower(): parameters[name].tolist() for name in ("Difficulty", "Discrimination")}
)

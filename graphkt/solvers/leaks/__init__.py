"""Statistical tests of whether a model's input was computed from the scored answers.

The null hypothesis is that, given a question's true difficulty, its value is independent of the
sampling noise in the scored answers. It holds for a teacher's rating, for another cohort's rates
and for anything computed from the training answers. A unit is a question or a skill.
A `find_` function returns a description of its evidence against that hypothesis, or None.
`benchmarks/leaks.py` measures their false positive rate and their power.
"""

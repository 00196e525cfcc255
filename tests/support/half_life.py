"""A model with known forgetting curves, for tests of due dates and reviews."""

import numpy as np
import pandas as pd

import graphkt as kt

START = 1.7e9
DAY = 86_400


class HalfLife(kt.Model):
    """A question starts at 0.99 after a correct answer and at 0.6 after a wrong one, and halves
    every 10 days times its number: q3 in 30 days, and q0 never. An unanswered one has 0.5."""

    has_forgetting_curves = True
    can_update = True

    def learn(self, fit):
        pass

    def trace(self, log, items, state):
        memory, probabilities, next_row = dict(state or {}), [], 0
        questions = log.catalog.questions[log.question].tolist()
        times = np.full(len(questions), np.nan) if log.times is None else log.times
        for row in range(len(questions) + 1):
            stop = log.horizon[row] if row < len(questions) else row
            for seen in range(next_row, stop):
                memory[questions[seen]] = [int(log.correct[seen]), float(times[seen])]
            next_row = stop
            if row < len(questions):
                probabilities.append(compute_recall(questions[row], times[row], memory))
        return np.array(probabilities), memory


def compute_recall(question, time, memory):
    if question not in memory:
        return 0.5
    correct, last_time = memory[question]
    half_life = 10 * DAY * (float(question[1:]) or np.inf)
    return (0.99 if correct else 0.6) * 0.5 ** (np.fmax(time - last_time, 0) / half_life)


def compute_due_delay(number, retention=0.9):
    """Return the seconds after a correct answer to the question `number`."""
    return 10 * DAY * number * np.log2(0.99 / retention)


def fit_half_life(question_count=30, repeated_count=0, has_skills=False):
    """Fit on students who answer each question, and then `repeated_count` of them again."""
    numbers = np.tile(np.r_[:question_count, :repeated_count], 3)
    table = {
        "student": np.arange(3).repeat(question_count + repeated_count),
        "question": [f"q{number}" for number in numbers],
        "correct": numbers % 7 != 6,
        "timestamp": START + 1000.0 * np.arange(len(numbers)),
    }
    if has_skills:
        table["skills"] = [f"s{number // 10}" for number in numbers]
    return HalfLife().fit(kt.read_log(pd.DataFrame(table), repeats="attempts"))


def create_learner(model, correct, wrong=(), timestamp=START):
    """Return a learner who has answered the questions with these numbers, all in one step."""
    learner = model.learner("ana")
    for number in (*correct, *wrong):
        learner.observe(f"q{number}", number in correct, timestamp=timestamp)
    return learner

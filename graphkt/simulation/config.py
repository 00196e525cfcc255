"""The configuration of a simulated course. The defaults are those of `datasets.Simulated`.

Abilities, difficulties and gains are in logits, and a spread is a standard deviation.
"""

from typing import Literal, NamedTuple

from graphkt.data.answers import SECONDS_PER_DAY

TOPIC_SIZE = 4  # skills


class QuestionConfig(NamedTuple):
    """The questions, which are assigned to the skills round-robin."""

    question_count: int
    skill_count: int
    second_skill_fraction: float = 0.4  # the fraction that sample another skill of their topic
    choice_fraction: float = 0.3  # the fraction with options, which are easier
    guess: float = 0.0  # the probability of guessing a question with options
    easiness: float = 0.0
    skill_spread: float = 0.5
    question_spread: float = 0.8
    template_size: int = 1  # variants of one template are consecutive within a skill
    template_spread: float = 0.0
    slope_spread: float = 0.0  # of the discriminations' logarithms
    difficulty_trend: float = 0.0  # how much harder the last skill is than the first


class StudentConfig(NamedTuple):
    """How the students differ, learn and forget."""

    general_spread: float = 0.7
    topic_spread: float = 0.6
    skill_spread: float = 0.5
    template_spread: float = 0.0
    question_spread: float = 0.0
    min_learning_rate: float = 0.04  # the fraction of the remaining gain that one answer adds
    max_learning_rate: float = 0.2
    max_gain: float = 2.0
    one_shot_fraction: float = 0.0  # the fraction of students who learn a skill in a single step
    error_learning_factor: float = 1.0  # multiplies the learning rate after a wrong answer
    transfer: float = 0.15  # the fraction of practice that counts for the topic's other skills
    prerequisite_weight: float = 0.0  # the weight of the penalty for a weaker previous skill
    forgetting_time: float = 21.0 * SECONDS_PER_DAY  # seconds in which a gain decays to 1/e
    recall: float = 0.0  # the logit that a previous answer to a question adds
    recall_decay: float = 0.0  # the exponent of the recall's decay in the number of answers since
    recall_time: float = SECONDS_PER_DAY  # the time scale of the recall's decay, in seconds
    spacing_gain: float = 0.0  # the fraction of the time between repeats that is added to it
    absence_loss: float = 0.0  # the temporary loss of ability for each log unit of a pause
    drift_spread: float = 0.0
    drift_persistence: float = 0.9  # autocorrelation of the ability's noise between answers
    slip: float = 0.0
    pace_spread: float = 0.0  # of the students' log response times
    log_time_slope: float = 0.25  # the increase in log response time per logit less


class SequencingConfig(NamedTuple):
    """Which question comes next, and when."""

    switch: float = 0.15  # the probability of switching to another skill
    streak: int = 0  # if not 0, this many consecutive correct answers end a skill
    next_skill: float = 0.0  # the probability that a switch is to the next skill, not a random one
    next_question: float = 0.0  # the probability that a skill's questions come in order
    same_start: float = 0.0  # the probability of starting with the first skill
    placement: float = 0.0  # the probability that the first skill depends on the ability
    avoid_repeat: float = 0.0  # the probability of avoiding an answered question
    candidate_count: int = 1  # the question is the best match for the ability among this many
    review: float = 0.0  # the probability of repeating a previous question
    retry: float = 0.0  # the probability of repeating a question right after a wrong answer
    retry_gain: float = 0.0  # in logits, at each retry
    bundle: int = 1  # the maximum number of questions in one step
    pause: float = 0.07  # the probability of a pause before a question
    mean_pause: float = 3.0 * SECONDS_PER_DAY  # seconds


class LogConfig(NamedTuple):
    """Which columns and question attributes the log has."""

    columns: tuple[str, ...] = ("timestamp", "response_time")
    has_skills: bool = True
    has_types: bool = True
    id_scheme: Literal["round robin", "by skill", "random", "skills only"] = "round robin"
    teacher_error: float | None = None  # of the teacher's difficulty, if there is one

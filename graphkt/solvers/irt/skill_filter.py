"""A Gaussian filter of a student's ability on each skill, with learning and forgetting.

An answer is correct with probability σ(ability + gain - difficulty), with the mean over the
question's skills. Given the student's general ability g, the skills are independent:
ability ~ N(offset + coupling·g, variance). So an answer touches only g and its own skills.
Practice adds to a skill's gain, which decays with time.
"""

from typing import NamedTuple

import numpy as np

from graphkt.utils.jit import compiled

# Columns of a student's general state. CLOCK is the time of the last answer.
MEAN, GENERAL_VARIANCE, CLOCK = GENERAL_COLUMNS = range(3)
# Columns of a skill's state. CORRECTION is the logit offset that keeps its mastery from moving
# against the last answer.
SKILL_COLUMNS = range(8)
OFFSET, COUPLING, VARIANCE, GAIN, LAST_TIME, ANSWER_COUNT, CORRECT_COUNT, CORRECTION = SKILL_COLUMNS
# Columns of `summarize_mastery`: logits for an unseen question.
NOW, LOW, HIGH, AT_LAST_PRACTICE = SUMMARY_COLUMNS = range(4)
NEVER, AFTER_WRONG, AFTER_CORRECT = range(3)  # how a student last answered the same question
_SKILL_WIDTH, _SUMMARY_WIDTH = len(SKILL_COLUMNS), len(SUMMARY_COLUMNS)
_PROBIT = np.pi / 8  # σ(x), averaged over x ~ N(m, v), is about σ(m / √(1 + v·π/8))
_MONTH = 30 * 86_400
# Logits, in one absence. A rate that was fitted on gaps of days does not extrapolate to a year.
_MAX_LOSS = 1.0
_Z_90 = 1.6449


class Dynamics(NamedTuple):
    """How students differ, learn and forget. All but the first three are positive.

    Files store these field names.
    """

    start: float  # a new student's ability
    after_wrong: float  # added to the logit of a question that was last answered wrong
    after_right: float
    difficulty_scale: float
    general_variance: float  # between students
    skill_variance: float  # between one student's skills
    general_drift: float  # variance added by each answer
    skill_drift: float
    absence_drift: float  # variance added to a skill whose gain decays fully
    most_gain: float
    learning_from_right: float  # each answer closes this / (1 + this) of the gap to `most_gain`
    learning_from_wrong: float
    learning_from_repeats: float  # a factor on both rates, for a repeated question
    repeat_evidence: float  # the weight of a repeated question as evidence of the skill
    gain_on_repeats: float  # a factor, since a question is remembered better than its skill
    fading_time: float  # a gain decays as (1 + seconds / this) ** -fading_power
    fading_power: float
    lasting_loss: float  # regardless of the gain, an absence costs this times log(1 + months)


class Histories(NamedTuple):
    """Student s has the rows `offsets[s]:offsets[s + 1]`."""

    offsets: np.ndarray
    question: np.ndarray
    correct: np.ndarray
    last_outcome: np.ndarray  # NEVER, AFTER_WRONG or AFTER_CORRECT
    time: np.ndarray  # seconds, or NaN


class TaggedQuestions(NamedTuple):
    """Question q has the skills `skills[offsets[q]:offsets[q + 1]]`, at least one."""

    offsets: np.ndarray
    skills: np.ndarray
    difficulty: np.ndarray
    difficulty_variance: np.ndarray


class SkillDifficulty(NamedTuple):
    """The mean and variance of each skill's difficulties. Files store these field names."""

    difficulty: np.ndarray
    variance: np.ndarray


class Abilities(NamedTuple):
    """Student s has the entries `offsets[s]:offsets[s + 1]` of `skills` and `beliefs`.

    Learners' files store these field names.
    """

    general: np.ndarray  # [students, GENERAL_COLUMNS]
    offsets: np.ndarray
    skills: np.ndarray
    beliefs: np.ndarray  # [pairs, SKILL_COLUMNS]


class FilterResult(NamedTuple):
    abilities: Abilities
    logits: np.ndarray  # of each row, before its answer
    skill_logits: np.ndarray  # for each skill of each row, the NOW before it; NaN if unpractised


def init_abilities(dynamics: Dynamics, student_count: int) -> Abilities:
    """Return the prior abilities of `student_count` students without answers."""
    general = np.tile([0.0, dynamics.general_variance, np.nan], (student_count, 1))
    offsets = np.zeros(student_count + 1, np.int64)
    return Abilities(general, offsets, np.zeros(0, np.int64), np.zeros((0, _SKILL_WIDTH)))


@compiled()
def init_skill_state(dynamics: Dynamics) -> np.ndarray:
    """Return the state of a skill before any practice."""
    state = np.zeros(_SKILL_WIDTH)
    state[OFFSET] = dynamics.start
    state[COUPLING] = 1.0
    state[VARIANCE] = dynamics.skill_variance
    state[LAST_TIME] = np.nan
    return state


@compiled()
def filter_abilities(
    dynamics: Dynamics,
    by_skill: SkillDifficulty,
    questions: TaggedQuestions,
    histories: Histories,
    start: Abilities,
) -> FilterResult:
    """Return each student's abilities after their `histories`. `start` is not modified."""
    tag_count = max_skills = 0
    for question in histories.question:
        skill_count = questions.offsets[question + 1] - questions.offsets[question]
        tag_count += skill_count
        max_skills = max(max_skills, skill_count)
    max_pairs = min(len(start.skills) + tag_count, len(start.general) * len(by_skill.difficulty))
    general_states = start.general.copy()
    offsets = np.zeros(len(start.offsets), np.int64)
    skills = np.empty(max_pairs, np.int64)
    states = np.empty((max_pairs, _SKILL_WIDTH))
    logits = np.empty(len(histories.question))
    skill_logits = np.empty(tag_count)
    # An entry below the current student's first slot is stale.
    slot_by_skill = np.full(len(by_skill.difficulty), -1)
    slots = np.empty(max_skills, np.int64)
    bounds = np.empty(len(slots))
    prior = init_skill_state(dynamics)
    pair_count = tag = 0
    for student in range(len(general_states)):
        general = general_states[student]
        for pair in range(start.offsets[student], start.offsets[student + 1]):
            skills[pair_count] = start.skills[pair]
            _copy_state(start.beliefs[pair], states[pair_count])
            slot_by_skill[skills[pair_count]] = pair_count
            pair_count += 1
        for row in range(histories.offsets[student], histories.offsets[student + 1]):
            question = histories.question[row]
            is_correct = histories.correct[row] == 1
            clock = general[CLOCK]
            now = np.fmax(histories.time[row], clock)
            skill_count = questions.offsets[question + 1] - questions.offsets[question]
            for index in range(skill_count):
                skill = questions.skills[questions.offsets[question] + index]
                if slot_by_skill[skill] < offsets[student]:
                    slot_by_skill[skill] = pair_count
                    skills[pair_count] = skill
                    _copy_state(prior, states[pair_count])
                    pair_count += 1
                slots[index] = slot_by_skill[skill]
                state = states[slots[index]]
                before = compute_skill_logit(dynamics, by_skill, general, state, skill, now)
                bound = before
                if is_correct:  # the bound is the logit at the last answer's time, before any decay
                    bound = compute_skill_logit(dynamics, by_skill, general, state, skill, clock)
                bounds[index] = bound
                skill_logits[tag + index] = before if state[ANSWER_COUNT] else np.nan
                _apply_decay(dynamics, state, now)
            general[CLOCK] = now
            last_outcome, row_slots = histories.last_outcome[row], slots[:skill_count]
            logits[row] = _observe_answer(
                dynamics, questions, question, last_outcome, is_correct, general, states, row_slots
            )
            for index in range(skill_count):
                state, skill = states[slots[index]], skills[slots[index]]
                _apply_learning(dynamics, state, last_outcome, is_correct)
                state[CORRECTION] = 0.0
                after = compute_skill_logit(dynamics, by_skill, general, state, skill, now)
                shortfall = bounds[index] - after
                state[CORRECTION] = max(shortfall, 0.0) if is_correct else min(shortfall, 0.0)
            tag += skill_count
        offsets[student + 1] = pair_count
    pairs = skills[:pair_count].copy(), states[:pair_count].copy()
    return FilterResult(Abilities(general_states, offsets, *pairs), logits, skill_logits)


@compiled(inline="always")
def _copy_state(state: np.ndarray, out: np.ndarray) -> None:
    """Copy a state. numba takes two seconds to compile `out[:] = state`, for its error message."""
    for column in range(_SKILL_WIDTH):
        out[column] = state[column]


@compiled(inline="always")
def _compute_retention(dynamics: Dynamics, state: np.ndarray, now: float) -> float:
    seconds = now - state[LAST_TIME]
    if not seconds > 0:  # also if either time is unknown
        return 1.0
    return (1 + seconds / dynamics.fading_time) ** -dynamics.fading_power


@compiled(inline="always")
def _compute_loss(dynamics: Dynamics, state: np.ndarray, now: float) -> float:
    seconds = now - state[LAST_TIME]
    if not seconds > 0:
        return 0.0
    return min(dynamics.lasting_loss * np.log1p(seconds / _MONTH), _MAX_LOSS)  # type: ignore[no-any-return]


@compiled(inline="always")
def _apply_decay(dynamics: Dynamics, state: np.ndarray, now: float) -> None:
    retention = _compute_retention(dynamics, state, now)
    state[GAIN] *= retention
    state[OFFSET] -= _compute_loss(dynamics, state, now)
    state[VARIANCE] += dynamics.absence_drift * (1 - retention)
    state[LAST_TIME] = now


@compiled(inline="always")
def _apply_learning(
    dynamics: Dynamics, state: np.ndarray, last_outcome: int, is_correct: bool
) -> None:
    rate = dynamics.learning_from_right if is_correct else dynamics.learning_from_wrong
    if last_outcome != NEVER:
        rate *= dynamics.learning_from_repeats
    state[GAIN] += rate / (1 + rate) * (dynamics.most_gain - state[GAIN])
    state[VARIANCE] += dynamics.skill_drift
    state[ANSWER_COUNT] += 1
    state[CORRECT_COUNT] += is_correct


@compiled(inline="always")
def _observe_answer(
    dynamics: Dynamics,
    questions: TaggedQuestions,
    question: int,
    last_outcome: int,
    is_correct: bool,
    general: np.ndarray,
    states: np.ndarray,
    slots: np.ndarray,
) -> float:
    """Update the posterior by moment matching, and return the logit before the answer."""
    fraction = 1 / len(slots)
    gain_factor = 1.0 if last_outcome == NEVER else dynamics.gain_on_repeats
    mean = coupling = skill_variance = 0.0
    for slot in slots:
        state = states[slot]
        ability = state[OFFSET] + state[COUPLING] * general[MEAN]
        mean += fraction * (ability + gain_factor * state[GAIN])
        coupling += fraction * state[COUPLING]
        skill_variance += fraction**2 * state[VARIANCE]
    covariance = coupling * general[GENERAL_VARIANCE]  # with the general ability
    variance = skill_variance + coupling * covariance

    evidence = 1.0 if last_outcome == NEVER else dynamics.repeat_evidence
    noise = dynamics.difficulty_scale**2 * questions.difficulty_variance[question]
    damping = 1 / np.sqrt(1 + _PROBIT * evidence**2 * (variance + noise))
    logit = evidence * (mean - dynamics.difficulty_scale * questions.difficulty[question])
    if last_outcome != NEVER:
        logit += dynamics.after_right if last_outcome == AFTER_CORRECT else dynamics.after_wrong
    logit *= damping
    probability = 1 / (1 + np.exp(-logit))
    gradient = evidence * damping * (is_correct - probability)
    curvature = (evidence * damping) ** 2 * probability * (1 - probability)

    new_general = general[MEAN] + covariance * gradient
    conditional_curvature = curvature / (1 - curvature * coupling * covariance)  # the same, given g
    for slot in slots:
        state = states[slot]
        weight = fraction * state[VARIANCE]
        ability = state[OFFSET] + state[COUPLING] * general[MEAN]
        ability += (weight + state[COUPLING] * covariance) * gradient
        state[VARIANCE] -= conditional_curvature * weight**2
        state[COUPLING] = max(state[COUPLING] - conditional_curvature * weight * coupling, 0.0)
        state[OFFSET] = ability - state[COUPLING] * new_general
    general[MEAN] = new_general
    general[GENERAL_VARIANCE] += dynamics.general_drift - curvature * covariance**2
    return logit


@compiled(inline="always")
def _compute_margin(
    dynamics: Dynamics,
    by_skill: SkillDifficulty,
    general: np.ndarray,
    state: np.ndarray,
    skill: int,
) -> tuple[float, float, float]:
    """Return ability minus the skill's mean difficulty, without the gain, and both variances."""
    ability = state[OFFSET] + state[COUPLING] * general[MEAN]
    variance = state[VARIANCE] + state[COUPLING] ** 2 * general[GENERAL_VARIANCE]
    scale = dynamics.difficulty_scale
    margin = ability - scale * by_skill.difficulty[skill]
    return margin, variance, scale**2 * by_skill.variance[skill]


@compiled(inline="always")
def compute_skill_logit(
    dynamics: Dynamics,
    by_skill: SkillDifficulty,
    general: np.ndarray,
    state: np.ndarray,
    skill: int,
    now: float,
) -> float:
    """Return the logit of a typical unseen question of `skill` at the time `now`.

    The variance that an absence adds is excluded, as it would raise a low probability towards 0.5.
    """
    margin, variance, noise = _compute_margin(dynamics, by_skill, general, state, skill)
    retention = _compute_retention(dynamics, state, now)
    margin += state[GAIN] * retention - _compute_loss(dynamics, state, now)
    return margin / np.sqrt(1 + _PROBIT * (variance + noise)) + state[CORRECTION]


@compiled()
def summarize_mastery(
    dynamics: Dynamics, by_skill: SkillDifficulty, abilities: Abilities, now: np.ndarray
) -> np.ndarray:
    """Return `[pairs, SUMMARY_COLUMNS]` at each student's `now`. LOW to HIGH is a 90% interval."""
    summaries = np.empty((len(abilities.skills), _SUMMARY_WIDTH))
    for student, general in enumerate(abilities.general):
        for pair in range(abilities.offsets[student], abilities.offsets[student + 1]):
            state, skill = abilities.beliefs[pair], abilities.skills[pair]
            logit = compute_skill_logit(dynamics, by_skill, general, state, skill, now[student])
            undecayed_logit = compute_skill_logit(dynamics, by_skill, general, state, skill, np.nan)
            retention = _compute_retention(dynamics, state, now[student])
            margin, variance, noise = _compute_margin(dynamics, by_skill, general, state, skill)
            margin += state[GAIN] * retention - _compute_loss(dynamics, state, now[student])
            half_width = _Z_90 * np.sqrt(variance + dynamics.absence_drift * (1 - retention))
            damping = 1 / np.sqrt(1 + _PROBIT * noise)
            row = summaries[pair]
            row[NOW], row[AT_LAST_PRACTICE] = logit, undecayed_logit
            row[LOW] = min((margin - half_width) * damping + state[CORRECTION], logit)
            row[HIGH] = max((margin + half_width) * damping + state[CORRECTION], logit)
    return summaries


@compiled()
def compute_prior_logits(
    dynamics: Dynamics, by_skill: SkillDifficulty, general: np.ndarray, skills: np.ndarray
) -> np.ndarray:
    """Return `[students, skills]`: the NOW logits of `skills` before any practice."""
    logits = np.empty((len(general), len(skills)))
    state = init_skill_state(dynamics)
    for student, student_general in enumerate(general):
        for column, skill in enumerate(skills):
            logits[student, column] = compute_skill_logit(
                dynamics, by_skill, student_general, state, skill, np.nan
            )
    return logits

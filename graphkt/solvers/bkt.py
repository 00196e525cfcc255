"""EM and filtering for two-state hidden Markov chains, one for each skill.

`parameters` is `[chains, 5]`, in the order of `PARAMETERS`. `counts` is `[chains, 2, 5]`: each
parameter's expected successes and trials. Question q is evidence for the chains
`chains[offsets[q]:offsets[q + 1]]`.
"""

import numba
import numpy as np

from graphkt.utils.jit import compiled

PARAMETERS = ("prior", "learn", "forget", "guess", "slip")
PRIOR, LEARN, FORGET, GUESS, SLIP = range(len(PARAMETERS))
SUCCESSES, TRIALS = range(2)
CORRECT, FIRST, SCORED = 1, 2, 4  # an observation's bits; FIRST marks a student's first
_MARGIN = 1e-4  # the minimum distance of a parameter from 0 and 1
_MAX_GUESS_PLUS_SLIP = 0.99  # at 1, the two states would swap meanings
_TOLERANCE = 1e-3  # of the log posterior
_MAX_STEP_LENGTH = 20.0
_inlined = numba.njit(inline="always")


@compiled()
def group_observations(
    student_offsets: np.ndarray,
    history: np.ndarray,
    question: np.ndarray,
    correct: np.ndarray,
    offsets: np.ndarray,
    chains: np.ndarray,
    chain_count: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the observations, sorted by chain and then by student, and the chains' offsets."""
    bounds = np.zeros(chain_count + 1, np.int64)
    for q in question:
        for tag in range(offsets[q], offsets[q + 1]):
            bounds[chains[tag] + 1] += 1
    for chain in range(chain_count):
        bounds[chain + 1] += bounds[chain]
    observations = np.empty(bounds[-1], np.int8)
    write_index = bounds.copy()
    last_student = np.full(chain_count, -1)
    for student in range(len(history)):
        first_target = student_offsets[student] + history[student]
        for row in range(student_offsets[student], student_offsets[student + 1]):
            bits = correct[row] + (SCORED if row >= first_target else 0)
            for tag in range(offsets[question[row]], offsets[question[row] + 1]):
                chain = chains[tag]
                is_first = last_student[chain] != student
                observations[write_index[chain]] = bits | FIRST if is_first else bits
                write_index[chain] += 1
                last_student[chain] = student
    return observations, bounds


@_inlined
def _observe(known: float, correct: int, guess: float, slip: float) -> tuple[float, float]:
    """Return the probability of the answer `correct`, and the posterior of `known` given it."""
    if_known, if_not = (1 - slip, guess) if correct else (slip, 1 - guess)
    probability = known * (if_known - if_not) + if_not
    return probability, known * if_known / probability


@_inlined
def _apply_transition(known: float, learn: float, forget: float) -> float:
    return learn + known * (1 - forget - learn)


@compiled(fastmath=True, error_model="numpy")
def _run_e_step(
    observations: np.ndarray, parameters: np.ndarray, filtered: np.ndarray, counts: np.ndarray
) -> float:
    """Run the E step of one chain: add to `counts`, and return the log likelihood."""
    learn, forget = parameters[LEARN], parameters[FORGET]
    guess, slip = parameters[GUESS], parameters[SLIP]
    known = prior = parameters[PRIOR]
    log_likelihood = 0.0
    product = 1.0  # a logarithm is slow, so it is taken only before an underflow
    for t in range(len(observations)):
        known = prior if observations[t] & FIRST else known
        probability, filtered[t] = _observe(known, observations[t] & CORRECT, guess, slip)
        known = _apply_transition(filtered[t], learn, forget)
        product *= probability if observations[t] & SCORED else 1.0
        if product < 1e-200:
            log_likelihood += np.log(product)
            product = 1.0

    student_count = initially_known = learned = could_learn = forgot = could_forget = 0.0
    answer_count = correct_count = known_count = known_correct_count = smoothed = 0.0
    is_last = True
    for t in range(len(observations) - 1, -1, -1):
        # Weights of 0 and 1 keep branches out of this loop.
        scored = 1.0 if observations[t] & SCORED else 0.0
        transition_weight = 0.0 if is_last else scored
        correct = observations[t] & CORRECT
        predicted = _apply_transition(filtered[t], learn, forget)
        gained = smoothed * ((1 - filtered[t]) * learn / predicted)
        lost = (1 - smoothed) * (filtered[t] * forget / max(1 - predicted, 1e-300))
        smoothed = filtered[t] if is_last else smoothed - gained + lost
        learned += transition_weight * gained
        could_learn += transition_weight * (1 - smoothed)
        forgot += transition_weight * lost
        could_forget += transition_weight * smoothed
        answer_count += scored
        correct_count += scored * correct
        known_count += scored * smoothed
        known_correct_count += scored * correct * smoothed
        is_first = observations[t] & FIRST != 0
        student_count += scored * is_first
        initially_known += scored * is_first * smoothed
        is_last = is_first  # the next iteration reads the previous student
    guessed, slipped = correct_count - known_correct_count, known_count - known_correct_count
    successes = (initially_known, learned, forgot, guessed, slipped)
    trials = (student_count, could_learn, could_forget, answer_count - known_count, known_count)
    for i in range(len(PARAMETERS)):
        counts[SUCCESSES, i] += successes[i]
        counts[TRIALS, i] += trials[i]
    return log_likelihood + np.log(product)


@compiled()
def _update_parameters(parameters: np.ndarray, proposed: np.ndarray) -> None:
    """Set `parameters` to `proposed`, clipped to the bounds. A parameter of 0 stays 0."""
    is_ordered = max(proposed[GUESS], _MARGIN) + max(proposed[SLIP], _MARGIN) < _MAX_GUESS_PLUS_SLIP
    for i in range(len(PARAMETERS)):
        if parameters[i] and (is_ordered or i < GUESS):
            parameters[i] = min(max(proposed[i], _MARGIN), 1 - _MARGIN)


@compiled(error_model="numpy")
def _compute_extrapolation(
    start: np.ndarray, middle: np.ndarray, end: np.ndarray, out: np.ndarray
) -> None:
    """Write SQUAREM's proposal from two EM steps to `out`, at most 3/4 of the way to 0 or 1."""
    velocity = acceleration = 1e-30
    for i in range(len(PARAMETERS)):
        velocity += (middle[i] - start[i]) ** 2
        acceleration += (end[i] - 2 * middle[i] + start[i]) ** 2
    length = min(max(np.sqrt(velocity / acceleration), 1.0), _MAX_STEP_LENGTH)
    for i in range(len(PARAMETERS)):
        proposal = start[i] + 2 * length * (middle[i] - start[i])
        proposal += length**2 * (end[i] - 2 * middle[i] + start[i])
        out[i] = min(max(proposal, end[i] / 4), 1 - (1 - end[i]) / 4)


@compiled(error_model="numpy")
def fit_chains(
    observations: np.ndarray,
    bounds: np.ndarray,
    parameters: np.ndarray,
    prior_counts: np.ndarray,
    iterations: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Run EM on `parameters` in place. Return each chain's log likelihood and expected counts.

    A cycle has three phases: two EM steps, which are then extrapolated (SQUAREM), and a step from
    there, or back to the EM result if the extrapolation lowered the posterior.
    """
    log_likelihood = np.zeros(len(parameters))
    counts = prior_counts.copy()
    filtered = np.empty(np.max(bounds[1:] - bounds[:-1]))
    path = np.empty((3, len(PARAMETERS)))  # before, between and after the two plain steps
    proposed = np.empty(len(PARAMETERS))
    for chain in range(len(parameters)):
        observed = observations[bounds[chain] : bounds[chain + 1]]
        current, chain_counts, prior = parameters[chain], counts[chain], prior_counts[chain]
        last_log_posterior = -np.inf
        for iteration in range(iterations):
            phase = iteration % 3
            for i in range(len(PARAMETERS)):
                chain_counts[SUCCESSES, i] = prior[SUCCESSES, i]
                chain_counts[TRIALS, i] = prior[TRIALS, i]
            log_posterior = _run_e_step(observed, current, filtered, chain_counts)
            log_likelihood[chain] = log_posterior
            for i in range(len(PARAMETERS)):
                if current[i]:
                    wins, fails = prior[SUCCESSES, i], prior[TRIALS, i] - prior[SUCCESSES, i]
                    log_posterior += wins * np.log(current[i]) + fails * np.log(1 - current[i])
            has_converged = phase == 1 and log_posterior - last_log_posterior < _TOLERANCE
            if has_converged or iteration == iterations - 1:
                break
            overshot = phase == 2 and log_posterior < last_log_posterior
            for i in range(len(PARAMETERS)):
                estimate = chain_counts[SUCCESSES, i] / chain_counts[TRIALS, i]
                proposed[i] = path[2, i] if overshot else estimate
                path[phase, i] = current[i]
            _update_parameters(current, proposed)
            if phase == 1:
                last_log_posterior = log_posterior
                for i in range(len(PARAMETERS)):
                    path[2, i] = current[i]
                _compute_extrapolation(path[0], path[1], path[2], proposed)
                _update_parameters(current, proposed)
    return log_likelihood, counts


@compiled(error_model="numpy")
def filter_chains(
    student_offsets: np.ndarray,
    horizon: np.ndarray,
    question: np.ndarray,
    correct: np.ndarray,
    offsets: np.ndarray,
    chains: np.ndarray,
    parameters: np.ndarray,
    known: np.ndarray,
) -> np.ndarray:
    """Return each row's probability of a correct answer.

    `known` holds the first student's initial state, and is set to the last student's final one.
    """
    learn, forget = parameters[:, LEARN], parameters[:, FORGET]
    guess, slip = parameters[:, GUESS], parameters[:, SLIP]
    probabilities = np.zeros(len(question))
    owner = np.zeros(len(known), np.int64)  # the student whom each entry of `known` describes
    for student in range(len(student_offsets) - 1):
        next_row, stop = student_offsets[student], student_offsets[student + 1]
        for row in range(student_offsets[student], stop + 1):
            while next_row < (horizon[row] if row < stop else stop):
                for tag in range(offsets[question[next_row]], offsets[question[next_row] + 1]):
                    c = chains[tag]
                    _, posterior = _observe(known[c], correct[next_row], guess[c], slip[c])
                    known[c] = _apply_transition(posterior, learn[c], forget[c])
                next_row += 1
            if row < stop:
                first, last = offsets[question[row]], offsets[question[row] + 1]
                for tag in range(first, last):
                    c = chains[tag]
                    if owner[c] != student:
                        owner[c] = student
                        known[c] = parameters[c, PRIOR]
                    probability, _ = _observe(known[c], CORRECT, guess[c], slip[c])
                    probabilities[row] += probability / (last - first)
    return probabilities

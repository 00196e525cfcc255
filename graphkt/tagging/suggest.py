"""Skill suggestions for untagged questions, and detection of wrong tags."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier

from graphkt.arguments import Count, Natural, checked
from graphkt.errors import DataError
from graphkt.log import Log
from graphkt.tagging.link_features import CandidateLinks, LinkFeatureExtractor
from graphkt.tagging.voters import is_tagged

_FOLD_COUNT = 10
_CANDIDATES = 20  # skills that are scored for each question
_QUESTIONS_PER_FOLD = 2_000
_BLOCK_QUESTIONS = 20_000
_PAIRS_PER_LEAF = 1_000
_LEAF_COUNT_RANGE = (4, 31)
_MAX_TAG_PROBABILITY = 0.05  # of a doubtful tag
_MIN_ALTERNATIVE_PROBABILITY = 0.5

Classifier = Callable[[np.ndarray], np.ndarray]  # from features to probabilities


@checked
def suggest_skills(
    log: Log, top_k: Count = 3, *, doubtful: bool = False, seed: Natural = 0
) -> pd.DataFrame:
    """The likeliest skills of each question that has none, best first.

    Tagged questions vote for their skills if they are practised together with the question, are
    numbered near it, or have like attributes or text. Boosted trees turn the votes into the
    probability of each tag. They learn from tagged questions whose own tags are hidden.

    Args:
        top_k: The most suggestions for a question.
        doubtful: Instead, list the present tags that are probably wrong, the most doubtful first.
            Each has an `alternative`: a skill that its question lacks and probably tests.

    Returns:
        `question`, `skill` and `probability`. A question may test several skills, so its
        probabilities need not add up to 1. With `doubtful`, also `alternative` and
        `alternative_probability`.

    Example:
        suggestions = kt.suggest_skills(log, top_k=1)
        sure = suggestions[suggestions["probability"] > 0.9]
    """
    tags = log.catalog.build_tag_matrix()
    untagged = np.flatnonzero(~is_tagged(tags))
    if (tagged := log.num_questions - len(untagged)) < 2:
        raise DataError(
            f"skills are suggested from two or more tagged questions, and {log.name} has {tagged}: "
            "supply skills in a column of the answers or with questions=TABLE"
        )
    if doubtful:
        table = _find_doubtful_tags(LinkFeatureExtractor(log, _CANDIDATES), tags, seed)
    elif len(untagged):
        extractor = LinkFeatureExtractor(log, max(_CANDIDATES, top_k))
        run_lengths = _compute_run_lengths(extractor.rank[untagged])
        folds = _split_folds(tags, extractor.rank, run_lengths, seed)
        classifier = _fit_classifier(extractor, tags, folds, seed)
        candidates = (extractor.extract_candidates(block, tags) for block in _iter_blocks(untagged))
        blocks = (_score_pairs(pairs, classifier) for pairs in candidates)
        table = pd.concat(block.groupby("question").head(top_k) for block in blocks)
    else:
        table = pd.DataFrame({"question": untagged, "skill": untagged, "probability": np.zeros(0)})
    catalog = log.catalog
    ids = {"question": catalog.questions, "skill": catalog.skills, "alternative": catalog.skills}
    named = {name: ids[name][table[name].to_numpy()] for name in ids if name in table}
    return table.assign(**named).reset_index(drop=True)


def _iter_blocks(questions: np.ndarray) -> Iterator[np.ndarray]:
    for start in range(0, len(questions), _BLOCK_QUESTIONS):
        yield questions[start : start + _BLOCK_QUESTIONS]


def _compute_run_lengths(ranks: np.ndarray) -> np.ndarray:
    """Return the lengths of the runs of consecutive values in `ranks`."""
    return np.unique(np.sort(ranks) - np.arange(len(ranks)), return_counts=True)[1]


def _split_folds(
    tags: sparse.csr_array, rank: np.ndarray, run_lengths: np.ndarray, seed: int
) -> list[np.ndarray]:
    """Split the tagged questions into folds, in runs of adjacent ids drawn from `run_lengths`.

    If whole sets of questions lack tags, masking single ones would make the classifier
    overconfident.
    """
    rng = np.random.default_rng(seed)
    by_id = np.argsort(rank)
    tagged = by_id[is_tagged(tags)[by_id]]
    fold_count = min(_FOLD_COUNT, len(tagged))
    lengths = rng.choice(run_lengths, len(tagged)).clip(max=len(tagged) // fold_count)
    run = np.searchsorted(np.cumsum(lengths), np.arange(len(tagged)), "right")
    fold = rng.permutation(run[-1] + 1)[run] % fold_count
    return [rng.permutation(tagged[fold == fold_index]) for fold_index in range(fold_count)]


def _mask_tags(tags: sparse.csr_array, questions: np.ndarray) -> sparse.csr_array:
    is_visible = np.ones(tags.shape[0], np.float32)
    is_visible[questions] = 0
    return sparse.diags_array(is_visible) @ tags


def _fit_classifier(
    extractor: LinkFeatureExtractor, tags: sparse.csr_array, folds: list[np.ndarray], seed: int
) -> Classifier:
    """Fit on the questions of each of `folds`, with that fold's tags masked."""
    examples = [
        extractor.extract_candidates(fold[:_QUESTIONS_PER_FOLD], _mask_tags(tags, fold))
        for fold in folds
    ]
    features = np.concatenate([pairs.features for pairs in examples])
    is_tag = np.concatenate([tags[pairs.question, pairs.skill] > 0 for pairs in examples])
    if is_tag.all() or not is_tag.any():
        laplace_estimate = (is_tag.sum() + 1) / (len(is_tag) + 2)
        return lambda features: np.full(len(features), laplace_estimate)
    trees = HistGradientBoostingClassifier(
        learning_rate=0.05,
        max_iter=150,
        max_leaf_nodes=int(np.clip(len(features) // _PAIRS_PER_LEAF, *_LEAF_COUNT_RANGE)),
        min_samples_leaf=10,
        l2_regularization=3,
        max_features=0.3,
        early_stopping=False,
        random_state=seed,
    ).fit(features, is_tag)
    return lambda features: trees.predict_proba(features)[:, 1]


def _score_pairs(pairs: CandidateLinks, classifier: Classifier) -> pd.DataFrame:
    """Return `pairs` sorted by question and descending probability. Votes break ties."""
    probability = classifier(pairs.features)
    table = {"question": pairs.question, "skill": pairs.skill, "probability": probability}
    return pd.DataFrame(table).iloc[np.lexsort((-probability, pairs.question))]


def _find_doubtful_tags(
    extractor: LinkFeatureExtractor, tags: sparse.csr_array, seed: int
) -> pd.DataFrame:
    """Score each tag with votes and trees that exclude it, and return the doubtful ones."""
    folds = _split_folds(tags, extractor.rank, np.ones(1, int), seed)
    tables = []
    for test_folds, training_folds in ((folds[::2], folds[1::2]), (folds[1::2], folds[::2])):
        classifier = _fit_classifier(extractor, tags, training_folds, seed)
        for fold in test_folds:
            visible = _mask_tags(tags, fold)
            for block in _iter_blocks(fold):
                pairs = extractor.extract_candidates(block, visible, required_pairs=tags[block])
                tables.append(_select_doubtful_tags(_score_pairs(pairs, classifier), tags, visible))
    table = pd.concat(tables)
    return table.iloc[np.argsort(table["probability"] - table["alternative_probability"])]


def _select_doubtful_tags(
    scored: pd.DataFrame, tags: sparse.csr_array, visible: sparse.csr_array
) -> pd.DataFrame:
    """Return the improbable tags of questions that probably have another skill."""
    question, skill = scored["question"].to_numpy(), scored["skill"].to_numpy()
    is_tag = tags[question, skill] > 0
    is_probable = scored["probability"] > _MIN_ALTERNATIVE_PROBABILITY
    is_doubtful = scored["probability"] < _MAX_TAG_PROBABILITY
    # A skill that no other question has gets no votes, so its low probability is no evidence.
    has_voters = visible.sum(axis=0)[skill] > 0
    alternatives = scored[~is_tag & is_probable].drop_duplicates("question")
    names = {"skill": "alternative", "probability": "alternative_probability"}
    doubtful = scored[is_tag & is_doubtful & has_voters]
    return doubtful.merge(alternatives.rename(columns=names), on="question")

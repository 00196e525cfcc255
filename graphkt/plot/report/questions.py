"""The questions that a teacher should review: the flagged ones, and the hardest."""

from dataclasses import dataclass

import numpy as np

from graphkt.base.estimator import count_question_answers
from graphkt.data import Catalog
from graphkt.data.ids import Labels
from graphkt.log import Log
from graphkt.plot.report.baselines import smooth_mean
from graphkt.tutoring.audit import MISKEYED, audit

MAX_FLAGGED = 200
_HARDEST_COUNT = 5
_PRIOR_ANSWERS = 5
_PREFIX_LENGTH = 80
_SUFFIX_LENGTH = 160  # the longer, since the question itself follows any preamble


@dataclass(frozen=True)
class QuestionSummary:
    id: str
    text: str
    skills: list[str]
    answers: int
    right: int
    flag: str

    @property
    def flag_description(self) -> str:
        is_miskeyed = self.flag == MISKEYED
        return "The wrong answer may be marked as right" if is_miskeyed else self.flag.capitalize()

    @property
    def excerpt(self) -> str:
        if len(self.text) <= _PREFIX_LENGTH + _SUFFIX_LENGTH:
            return self.text
        prefix = self.text[:_PREFIX_LENGTH].rsplit(" ", 1)[0]
        suffix = self.text[-_SUFFIX_LENGTH:].split(" ", 1)[-1]
        return f"{prefix} … {suffix}"


@dataclass(frozen=True)
class QuestionReview:
    flagged: list[QuestionSummary]  # the miskeyed first, and then the least discriminating
    flagged_count: int
    hardest: list[QuestionSummary]


def select_review_questions(log: Log, model_catalog: Catalog) -> QuestionReview:
    """Select the questions of `log`. `model_catalog` supplies missing texts and skills."""
    catalog = log.catalog.merge_metadata(model_catalog)
    skill_names = model_catalog.skill_names | catalog.skill_names
    answers = count_question_answers(log)
    right = np.bincount(log.question[log.is_target], log.correct[log.is_target], log.num_questions)
    audited = audit(log)
    flagged = audited[audited["flag"] != ""].sort_values("discrimination")["flag"]
    flagged = flagged.sort_values(key=lambda flags: flags != MISKEYED, kind="stable")

    def describe_question(index: int) -> QuestionSummary:
        question = catalog.questions.names[index]
        skills, _ = catalog.describe_question(index)
        return QuestionSummary(
            id=question,
            text=_get_text(catalog, index),
            skills=[skill_names.get(skill, skill) for skill in skills],
            answers=int(answers[index]),
            right=int(right[index]),
            flag=flagged.get(question, ""),
        )

    mean_correct = smooth_mean(right, answers, right.sum() / answers.sum(), _PRIOR_ANSWERS)
    order = np.argsort(mean_correct, kind="stable")
    hardest = order[right[order] < answers[order]][:_HARDEST_COUNT]
    flagged_indices = catalog.questions.find(flagged.index[:MAX_FLAGGED])
    return QuestionReview(
        flagged=[describe_question(index) for index in flagged_indices],
        flagged_count=len(flagged),
        hardest=[describe_question(index) for index in hardest],
    )


def _get_text(catalog: Catalog, question: int) -> str:
    texts = catalog.attributes.get("text")
    if not isinstance(texts, Labels):
        return ""
    return texts[np.array([question])].to_strings()[0] or ""

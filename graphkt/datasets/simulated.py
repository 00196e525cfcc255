"""Simulated students, with known ground truth."""

from functools import cached_property, partial

import pandas as pd

from graphkt.arguments import Count, Natural, Probability, checked
from graphkt.datasets.base import LogDataset, Transform
from graphkt.errors import SettingError
from graphkt.log import Log
from graphkt.simulation.config import QuestionConfig, StudentConfig
from graphkt.simulation.course import SimulatedCourse
from graphkt.storage import PathLike


class Simulated(LogDataset):
    """Seeded students who learn and forget. It needs no network and writes no file.

    Skills come in topics of four. Ability has a general, a topic and a skill part. Practice
    raises a skill and, less, its topic; what was gained fades over weeks. About three in ten
    questions test a second skill. An answer is right with probability
    σ(knowledge - difficulty).

    Args:
        answers: The mean number of answers per student; the lengths vary around it.
        prerequisite_weight: If above 0, each skill of a topic requires the previous one: this
            fraction of the amount by which that skill is weaker is subtracted from the knowledge.
        seed: The seed of the whole simulation.
    """

    @checked
    def __init__(
        self,
        root: PathLike | None = None,
        transform: Transform | None = None,
        force_reload: bool = False,
        *,
        students: Count = 500,
        questions: Count = 200,
        skills: Count = 12,
        answers: Count = 60,
        prerequisite_weight: Probability = 0.0,
        seed: Natural = 0,
        pre_transform: Transform | None = None,
    ) -> None:
        if questions < skills:
            raise SettingError(f"questions must be at least skills ({skills}), got {questions}")
        self._course = SimulatedCourse(
            QuestionConfig(questions, skills),
            answers,
            student_config=StudentConfig(prerequisite_weight=float(prerequisite_weight)),
        )
        self._run_course = partial(self._course.run, students, seed)
        super().__init__(root, transform, force_reload, pre_transform=pre_transform)

    def _load_parts(self) -> dict[str, Log]:
        run = self._run_course()
        self._difficulty = run.difficulty
        return {"all": run.log}

    @property
    def difficulty(self) -> pd.Series:
        """Each question's true difficulty, in logits."""
        questions = self._untransformed_log.catalog.questions.names
        return pd.Series(self._difficulty, questions, name="difficulty")

    @property
    def prerequisites(self) -> pd.DataFrame:
        """The planted edges, in the columns of `infer_prerequisites`, with `prerequisite_weight` as
        `score` and a `stability` of 1. The table is empty if `prerequisite_weight` is 0."""
        return self._course.list_prerequisites()

    @cached_property
    def knowledge(self) -> pd.DataFrame:
        """Each student's true knowledge of each skill after their last answer, in logits."""
        students = pd.Index(self._untransformed_log.students.names, name="student")
        skills = pd.Index(self._untransformed_log.catalog.skills.names, name="skill")
        return pd.DataFrame(self._run_course(keep_knowledge=True).knowledge, students, skills)

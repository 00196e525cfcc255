"""Knowledge Tracing Machines, and the classic models that they contain."""

from dataclasses import KW_ONLY

from graphkt.arguments import Count, Natural, NonNegative
from graphkt.base.params import generate_init
from graphkt.features.sparse.encoder import TRACING_FIELDS
from graphkt.models.fm import FM


@generate_init
class KTM(FM, built_in=True):
    """Knowledge Tracing Machines (Vie and Kashima, AAAI 2019).

    An `FM` on the question, its skills, and the student's earlier wins and fails on each of those
    skills. Counts enter as log(1 + n), which grows slowly in long histories. The paper's `student`
    field helps only with students who were fitted on, so it is used only if `features` names it.

    Example:
        model = kt.KTM(rank=5).fit(train)
    """

    rank: Natural = 5
    _: KW_ONLY
    sweeps: Count = 100
    draws: Count = 20

    _fields = TRACING_FIELDS


class _Regression(FM, built_in=True):
    """Logistic regression on a paper's own fields."""

    def __init__(self, *, l2: NonNegative = 3.0, seed: Natural = 0) -> None:
        super().__init__(features=None, rank=0, link="logit", l2=l2, seed=seed)


class AFM(_Regression, built_in=True):
    """The Additive Factor Model (Cen et al. 2006): each skill's ease and gain from attempts."""

    _fields = ("skills", "attempts")
    uses_answers = False


class PFA(_Regression, built_in=True):
    """Performance Factor Analysis (Pavlik et al. 2009): each skill's ease, wins and fails."""

    _fields = ("skills", "wins", "fails")


class BestLR(_Regression, built_in=True):
    """Best-LR (Gervet et al., JEDM 2020), with the counts of its authors' code.

    With φ = log(1 + ·), the logit is a bias + δ(question)
    + Σ over its skills of β + a·φ(wins) + b·φ(attempts)
    + u₁·φ(wins on this question) + u₂·φ(attempts on it) + v₁·φ(all wins) + v₂·φ(all attempts).
    The u and v are shared by all questions, also by new ones. Counts are of earlier steps, so
    answers of the same step do not count each other. `l2` is scikit-learn's 1 / C.

    Example:
        model = kt.BestLR().fit(train)
    """

    _fields = (
        "question",
        "skills",
        "wins",
        "attempts",
        "shared(wins(question))",
        "shared(attempts(question))",
        "total(wins)",
        "total(attempts)",
    )

    def __init__(self, *, l2: NonNegative = 1.0, seed: Natural = 0) -> None:
        super().__init__(l2=l2, seed=seed)


class DAS3H(_Regression, built_in=True):
    """DAS3H (Choffin et al., EDM 2019): Difficulty, Ability, Skill and Student Skill History.

    With φ = log(1 + ·), the logit is a bias + δ(question) + Σ over its skills of
    β + Σ over windows of a·φ(wins) + b·φ(attempts). The windows are the last hour, day, 7 days
    and 30 days, and all time. Without timestamps only the last is fitted, and the fit logs that.

    It differs from the paper in three ways. As in Gervet et al. (2020), no student has a weight,
    since test students are new. A timestamp may mark an answer's end, so within ten minutes of the
    previous answer, the windows end at that one. And the four bounded windows hold at most the
    last 250 answers on a skill, which are all that a learner keeps. `l2` is scikit-learn's 1 / C.

    Example:
        model = kt.DAS3H().fit(train)
    """

    _fields = ("question", "skills", "wins", "attempts", "windows(wins)", "windows(attempts)")

    def __init__(self, *, l2: NonNegative = 1.0, seed: Natural = 0) -> None:
        super().__init__(l2=l2, seed=seed)

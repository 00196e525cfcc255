"""Every public call rejects invalid arguments, and suggests the closest valid name."""

import inspect

import numpy as np
import pandas as pd
import pytest

import graphkt as kt
from graphkt.base.params import Settings


@pytest.fixture(scope="module")
def scope(log):
    model = kt.BKT().fit(log)
    names = {"kt": kt, "np": np, "pd": pd, "log": log, "frame": log.to_frame(), "model": model}
    return names | {
        "learner": model.learner(),
        "pairs": log.head(1).to_frame(["student", "question"]),
    }


INVALID_CALLS = {
    "learner.recommend(skill='skill5')": "did you mean 'skills'",
    "learner.recommend(traget=0.5)": "did you mean 'target'",
    "learner.recommend(skills=['skil5'])": "did you mean 'skill5'",
    "learner.recommend(k=2.5)": "k must be a whole number",
    "learner.recommend(repeat='no')": "True or False",
    "learner.mastery(skills='skill1')": "no keyword 'skills'",
    "learner.observe('q1', True, timestmap=5)": "did you mean 'timestamp'",
    "learner.observe('q1', True, timestamp=[1, 2])": "one value",
    "learner.observe('q1', True, timestamp=True)": "a date or a number",
    "learner.observe('q1', True, response_time='slow')": "not a number",
    "learner.observe(['q1', 'q2'], True)": "question must be text or a number, not a list",
    "learner.observe('Q1', True)": "did you mean 'q1'",
    "learner.predict(['typo'])": "no question 'typo'.*add_questions",
    "learner.predict('new', skills='skil1')": "did you mean 'skill1'",
    "learner.predict(frame)": "not a DataFrame",
    "learner.predict([('s1', 'q1')])": "not a tuple",
    "learner.predict('q1', correct=1)": "no keyword or column 'correct'",
    "learner.save(None)": "path must be",
    "model.learner('s1').observe('q1', 1, student='s2')": "follows 's1'",
    "model.learner(log)": "history=",
    "model.learner(['s1'])": "student must be text or a number",
    "model.learner('S1', log)": "no answers of student 'S1'",
    "model.learner(histroy=log)": "did you mean 'history'",
    "model.predict(frame)": "read_log",
    "model.predict_next(log, pairs, student='no such column')": "no column 'no such column'",
    "model.predict_next(log, pairs, studnet='student')": "did you mean 'student'",
    "model.predict_next(log, pairs.rename(columns={'student': 'studnet'}))": 'student="studnet"',
    "model.predict_next(log, ['q1x'])": "did you mean 'q1'",
    "model.predict_next(log, [('s1', 'q1'), 'q2'])": "pairs must all be",
    "model.predict_next(log, ('s1', 'q1'))": "for one pair",
    "model.add_questions(pd.DataFrame({'question': ['a'], 'skils': 'x'}))": "called 'skils'",
    "learner.observe('q1', corect=True)": "did you mean 'correct'",
    "model.predict_next(log, log)": "pairs must be",
    "model.mastery(log, skills='skil1')": "did you mean 'skill1'",
    "model.add_questions(['q1'])": "questions must be",
    "model.set_params(forget=True)": "did you mean 'forgets'",
    "kt.DKT(kt.PEBG()).set_params(embedding__dims=3)": "did you mean 'embedding__dim'",
    "kt.DKT(dims=3)": "did you mean 'dim'",
    "kt.DKT('questions').fit(log)": "did you mean 'question'",
    "kt.DKT(kt.PEBG).fit(log)": "the class PEBG itself: pass an instance, such as PEBG",
    "kt.DKT(lr=float('nan')).fit(log)": "lr must be",
    "kt.DKT(max_epochs=True).fit(log)": "max_epochs must be",
    "kt.DeepFM(hidden=[8, 0]).fit(log)": "each of hidden",
    "kt.GraphKT(without=['histroy']).fit(log)": "did you mean 'history'",
    "kt.FM(['question', 'wnis']).fit(log)": "did you mean 'wins'",
    "kt.FM(['bin(response_time)']).fit(log)": "did you mean 'bins'",
    "kt.FM([3]).fit(log)": "each of features",
    "kt.evaluate(log, model)": "model must be a Model",
    "kt.evaluate(model, log, skip_first='no')": "True or False",
    "kt.compare([kt.BKT()], log)": "models must be a dict",
    "kt.compare({'a': kt.BKT}, log)": "the class BKT itself",
    "kt.compare({'a': kt.BKT()}, log, folds=2.5)": "folds must be",
    "kt.compare({'a': lambda train, run: None}, log)": "what the function returned",
    "kt.tune(kt.BKT(), log, trials=0)": "trials must be",
    "kt.read_log(frame, skill='skills')": "did you mean 'skills'",
    "kt.read_log(frame, drop_blanks=True)": "did you mean 'drop_blank'",
    "kt.read_log(frame, timestamp=True)": "timestamp must be",
    "kt.read_log(frame, student='studnet')": "did you mean 'student'",
    "kt.read_log(frame, dayfirst='no')": "True or False",
    "log.split(by='students')": "did you mean 'student'",
    "log.split(seed=-1)": "seed must be",
    "log.head(-1)": "at least 1",
    "log.select([])": "at least one",
    "log.to_frame(['skill'])": "did you mean 'skills'",
    "log.to_frame('student')": "must be a list",
    "log.extended(frame)": "read_log",
    "kt.datasets.Simulated(student=5)": "did you mean 'students'",
    "kt.datasets.SLAM(track='en-es')": "did you mean 'en_es'",
    "kt.plot.embeddings(model, method='t-sne')": "did you mean 'tsne'",
    "kt.plot.mastery(model, log, 's1', skills=['skil1'])": "did you mean 'skill1'",
    "kt.to_networkx(log)": "graph must be a HeteroData",
    "kt.nn.PEBG(log)": "graph must be a HeteroData",
    "kt.metrics.auc([0.2, 0.7], [0, 1])": "answers come first",
    "kt.metrics.log_loss([0, 1], [0.5])": "2,.* answers, but .*1,",
}


@pytest.mark.parametrize("call", INVALID_CALLS)
def test_invalid_call_raises_descriptive_error(scope, call):
    with pytest.raises(kt.GraphKTError, match=INVALID_CALLS[call]):
        eval(call, scope)
    assert scope["learner"].num_answers == 0


def iter_public_callables(scope):
    model = kt.DKT(max_epochs=1).fit(scope["log"])
    owners = {
        kt: set(kt.__all__)
        - {
            "Log",
            "Learner",
            "Learners",
            "Result",
            "Model",
            "Fit",
            "Schedule",
            "QuestionEmbedding",
            "quiet",
        },
        kt.datasets: kt.datasets.__all__,
        kt.plot: kt.plot.__all__,
        kt.transforms: kt.transforms.__all__,
        kt.slam: ["score", "write_predictions"],
        kt.checks: ["check_model"],
    }
    for owner, names in owners.items():
        calls = (getattr(owner, name) for name in sorted(names))
        yield from (call for call in calls if callable(call) and "Error" not in call.__name__)
    for owner in (model, scope["learner"]):
        inherited = set(dir(Settings)) | {
            "search_space",
            "load",
            "learn",
            "trace",
            "build_head",
            "configure",
        }
        names = (name for name in dir(owner) if name[0] != "_" and name not in inherited)
        yield from (call for name in names if inspect.ismethod(call := getattr(owner, name)))
    for name in ("split", "select", "head", "sample", "after", "extended", "to_frame"):
        yield getattr(scope["log"], name)


def test_public_calls_suggest_closest_keyword(scope):
    checked_count = 0
    for call in iter_public_callables(scope):
        parameters = inspect.signature(call).parameters.values()
        if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            continue  # these validate their keywords themselves; see INVALID_CALLS
        for parameter in (parameter for parameter in parameters if len(parameter.name) > 2):
            with pytest.raises(kt.ArgumentError, match=f"did you mean '{parameter.name}'"):
                call(**{parameter.name.upper(): None})
            checked_count += 1
    assert checked_count > 200


def test_numpy_and_pandas_arguments_are_accepted(scope, log):
    assert len(log.head(np.int64(2)).to_frame(pd.Index(["student"]))) == 2 * log.num_students
    assert log.split(np.float32(0.25), blind=np.True_)[1].blind
    assert kt.metrics.auc([0, 1], pd.Series([0.2, 0.7], [5, 4])) == 1
    assert len(scope["model"].learner().predict("new", skills=[])) == 1
    with pytest.raises(AttributeError, match="did you mean 'GraphKT'"):
        _ = kt.GraphKt

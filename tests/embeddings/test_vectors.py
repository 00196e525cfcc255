"""Attributes, `Vectors` and `Text`, on questions whose vectors determine their difficulty."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import graphkt as kt
from graphkt.embeddings import text
from graphkt.features.difficulty import fit_difficulty

pytestmark = pytest.mark.slow

SMALL_SETTINGS = {"dim": 8, "max_epochs": 2}
KNOWN_COUNT = 90  # the other questions are new


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(120, 4))
    questions = pd.DataFrame(
        {
            "question": [f"q{i}" for i in range(120)],
            "skills": rng.choice(list("abc"), 120),
            "vector": list(vectors),
            "level": rng.normal(size=120),
            "unit": rng.choice(["easy", "hard"], 120),
            "noise": rng.normal(size=120),
            "text": [json.dumps(vector) for vector in vectors.tolist()],
        }
    )
    questions["text"] = "Solve " + questions["text"]
    difficulty = vectors[:, 0] + 0.6 * questions["level"] + (questions["unit"] == "hard") - 0.5
    question_index = rng.integers(120, size=(150, 40))
    logits = 0.7 * rng.normal(size=(150, 1)) - difficulty.to_numpy()[question_index]
    answers = pd.DataFrame(
        {
            "student": np.arange(150).repeat(40),
            "question": questions["question"].to_numpy()[question_index.ravel()],
            "correct": (rng.logistic(size=question_index.shape) < logits).ravel(),
        }
    )
    early = answers[(answers["student"] < 120) & (question_index.ravel() < KNOWN_COUNT)]
    late = answers[answers["student"] >= 120]

    def read_logs(*columns):
        table = questions[["question", "skills", *columns]]
        return kt.read_log(early, questions=table[:KNOWN_COUNT]), kt.read_log(late, questions=table)

    frame = pd.DataFrame(vectors, questions["question"])
    return SimpleNamespace(**locals())


@pytest.fixture
def encoded_texts(monkeypatch):
    """Replaces the text model with a stub, and lists the texts that it receives."""
    texts = []

    def encode(batch):
        texts.extend(batch)
        return np.array([json.loads(cell.removeprefix("Solve ")) for cell in batch])

    stub = text._TextModel(encode)
    monkeypatch.setattr(text, "_load_text_model", lambda name: stub)
    return texts


def predict_probabilities(model, log):
    return model.predict(log)["probability"].to_numpy()


def test_attributes_recover_difficulty_of_new_questions(dataset):
    train, test = dataset.read_logs("vector", "level", "unit", "noise")
    fitted = fit_difficulty(train, seed=0).full
    assert list(fitted.attributes.encoder.parts) == ["level", "unit", "vector"]
    new = test.catalog.questions.find(dataset.questions["question"][KNOWN_COUNT:])
    imputed = fitted.lookup_difficulty(train.catalog.index_questions(test.catalog).take(new))[0]
    assert np.sqrt(np.mean((imputed - dataset.difficulty[KNOWN_COUNT:]) ** 2)) < 0.3
    assert dataset.difficulty[KNOWN_COUNT:].std() > 1


def test_uninformative_attribute_leaves_difficulty_unchanged(dataset):
    plain, noisy = (
        fit_difficulty(dataset.read_logs(*names)[0], seed=0) for names in ((), ("noise",))
    )
    np.testing.assert_equal(plain.tables, noisy.tables)


def test_new_question_attributes_agree_in_batch_and_online_prediction(dataset, tmp_path):
    train, test = dataset.read_logs("vector", "level", "unit")
    model = kt.LogisticKT().fit(train)
    expected = predict_probabilities(model, test)
    assert kt.evaluate(model, test).auc > kt.evaluate(model, dataset.read_logs()[1]).auc + 0.02

    history = test.select(120)
    new = next(q for q in history.to_frame()["question"] if q not in train.catalog.questions)
    model.learner(history=history).save(tmp_path / "learner")
    online = model.load_learner(tmp_path / "learner").predict(new)
    np.testing.assert_allclose(online, model.predict_next(history, [new])["probability"], 1e-5)

    model.add_questions(dataset.questions).save(tmp_path / "model")
    model = kt.load(tmp_path / "model")
    np.testing.assert_allclose(
        predict_probabilities(model, kt.read_log(dataset.late)), expected, 1e-5
    )
    learner = model.learner()
    skills = dataset.questions.set_index("question")["skills"]
    for row, probability in zip(dataset.late[:20].itertuples(), expected, strict=False):
        assert learner.predict(row.question, skills=skills[row.question]) == pytest.approx(
            probability
        )
        learner.observe(row.question, row.correct)
    with pytest.raises(kt.DataError, match="'vector', vectors of 4 cannot be joined"):
        model.add_questions(pd.DataFrame({"question": ["z"], "vector": [[0.5, 1]]}))


def test_partial_fit_imputes_difficulty_from_attributes(dataset):
    train, test = dataset.read_logs("vector", "level", "unit")
    model = kt.LogisticKT().fit(train).partial_fit(test.select(120).head(1))
    difficulty = model.difficulties()["difficulty"][dataset.questions["question"][KNOWN_COUNT:]]
    assert np.corrcoef(difficulty, dataset.difficulty[KNOWN_COUNT:])[0, 1] > 0.9


@pytest.mark.parametrize("head", [kt.DKT, kt.GraphKT])
def test_table_column_and_text_give_same_predictions(head, dataset, encoded_texts, tmp_path):
    results = []
    for embedding, columns in [
        (kt.Vectors(dataset.frame), ()),
        (kt.Vectors("vector"), ("vector",)),
        (kt.Text(), ("text",)),
    ]:
        train, test = dataset.read_logs(*columns)
        head(embedding=embedding, **SMALL_SETTINGS).fit(train).save(tmp_path / "model")
        model = kt.load(tmp_path / "model")
        before = predict_probabilities(model, test)
        np.testing.assert_equal(predict_probabilities(model, test), before)
        results.append([before, predict_probabilities(model.partial_fit(test), test)])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, atol=1e-5)
    assert sorted(encoded_texts) == sorted(dataset.questions["text"])


def test_head_reads_vectors_of_known_and_new_questions(dataset):
    train, _ = dataset.read_logs()
    vectors = dict(zip(dataset.frame.index[1:], dataset.vectors[1:], strict=True))
    model = kt.DKT(kt.Vectors(vectors), dim=8).fit(train)
    table = model.embeddings().loc[dataset.frame.index[:KNOWN_COUNT]].to_numpy()
    centred = dataset.vectors[1:KNOWN_COUNT] - dataset.vectors[1:KNOWN_COUNT].mean(axis=0)
    np.testing.assert_allclose(table[1:], 0.5 * centred / centred.std(), atol=1e-5)
    skills = dataset.questions["skills"][:KNOWN_COUNT].to_numpy()
    np.testing.assert_allclose(table[0], table[1:][skills[1:] == skills[0]].mean(0), atol=1e-5)
    later = model.learner().predict(dataset.frame.index[KNOWN_COUNT:])
    assert np.corrcoef(later, dataset.vectors[KNOWN_COUNT:, 0])[0, 1] < -0.8


def test_saved_model_needs_no_text_model_for_known_questions(
    dataset, encoded_texts, monkeypatch, tmp_path
):
    train, test = dataset.read_logs("text")
    model = kt.DKT(kt.Text(), **SMALL_SETTINGS).fit(train)
    expected = predict_probabilities(model, test)
    model.save(tmp_path / "fitted")
    model.add_questions(dataset.questions[["question", "skills", "text"]]).save(tmp_path / "added")
    monkeypatch.undo()
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    text._load_text_model.cache_clear()
    np.testing.assert_allclose(
        predict_probabilities(kt.load(tmp_path / "added"), test), expected, 1e-5
    )
    with pytest.raises(kt.SettingError, match=r"graphkt\[text\]"):
        kt.load(tmp_path / "fitted").predict(test)


@pytest.mark.parametrize("other", [kt.PEBG(8, vertex_dim=4, max_epochs=1), "module"], ids=str)
def test_graphkt_concatenates_any_embedding(other, dataset, tmp_path):
    train, test = dataset.read_logs()
    model = kt.GraphKT(
        embedding=LookupEmbedding() if other == "module" else other, **SMALL_SETTINGS
    ).fit(train)
    model.partial_fit(test.select(120)).save(tmp_path / "model")
    assert model.embeddings().shape[1] == 32 + 8
    np.testing.assert_equal(
        predict_probabilities(kt.load(tmp_path / "model"), test), predict_probabilities(model, test)
    )


class LookupEmbedding(kt.QuestionEmbedding):
    def build(self, graph, dim):
        return torch.nn.Embedding(graph["question"].num_nodes, dim)


def test_vectors_pass_model_checks():
    skills = np.eye(4)[np.arange(36) % 4] + np.random.default_rng(0).normal(0, 0.1, (36, 4))
    frame = pd.DataFrame(skills, [f"q{i}" for i in range(36)])
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(1500, 4)))
    embedding = kt.Vectors(pd.concat([frame, noise]))
    kt.checks.check_model(kt.DKT(embedding, dim=16, max_epochs=4, batch_size=384, lr=0.02))


def test_answers_transfer_to_similar_vectors_without_skills(tmp_path):
    rng = np.random.default_rng(0)
    topic = np.arange(60) % 3
    vectors = np.eye(3)[topic] + rng.normal(0, 0.05, (60, 3))
    questions = pd.DataFrame({"question": rng.permutation(60), "vector": list(vectors)})
    question_index = rng.integers(54, size=(150, 30))
    ability = np.take_along_axis(rng.normal(0, 2, (150, 3)), topic[question_index], axis=1)
    answers = {
        "student": np.arange(150).repeat(30),
        "question": questions["question"].to_numpy()[question_index.ravel()],
        "correct": (rng.logistic(size=question_index.shape) < ability).ravel(),
    }
    early, late = kt.read_log(pd.DataFrame(answers), questions=questions[:54]).split(0.2)
    model = kt.LogisticKT().fit(early).add_questions(questions[54:57])
    model.partial_fit(late.in_catalog(late.catalog.union(model.added_))).save(tmp_path / "model")
    learner = kt.load(tmp_path / "model").add_questions(questions[57:]).learner()
    for row in range(30):
        learner.observe(questions["question"][row], topic[row] == 0)
    unanswered = learner.predict(questions["question"][54:])
    assert unanswered[topic[54:] == 0].min() > unanswered[topic[54:] != 0].max() + 0.2


def test_text_model_loads_by_name_or_directory_and_rejects_pickle(tmp_path):
    pytest.importorskip("sentence_transformers")
    try:
        directory = text._resolve_model_directory(kt.Text().model)
    except OSError:
        pytest.skip("the text model cannot be downloaded")
    texts = ["Add one half and one third.", "What is 1/2 plus 1/3?", "Name the capital of Peru."]
    questions = pd.DataFrame({"question": list("abc"), "text": texts})
    log = kt.read_log(questions[["question"]].assign(student="s", correct=1), questions=questions)
    a, b, c = kt.DKT(kt.Text(directory), **SMALL_SETTINGS).fit(log).embeddings().to_numpy()
    assert np.linalg.norm(a - b) < 0.8 * np.linalg.norm(a - c)
    (tmp_path / "pytorch_model.bin").touch()
    with pytest.raises(kt.SettingError, match="is a pickle"):
        kt.DKT(kt.Text(tmp_path)).fit(log)


def test_vectors_repr_distinguishes_tables(dataset):
    embedding = kt.Vectors(dataset.frame)
    assert repr(clone(embedding)) == repr(embedding)
    assert repr(clone(embedding).set_params(vectors=dataset.frame + 1)) != repr(embedding)


@pytest.mark.parametrize(
    ("create_embedding", "message"),
    [
        (lambda: kt.Vectors({"a": [1, 2], "b": [1]}), "equally many numbers"),
        (lambda: kt.Vectors(pd.DataFrame({"question": ["q1"], "e": [1]})), "ids as the index"),
        (lambda: kt.Vectors({7: [1], "7": [2]}), "'7' twice"),
        (lambda: kt.Vectors({"a": [np.nan]}), "missing or infinite"),
        (lambda: kt.Vectors({"a": [1]}), "none of the questions"),
        (lambda: kt.Vectors(np.eye(2)), "vectors must be"),
        (lambda: kt.Vectors("vectr"), "did you mean 'vector'"),
        (lambda: kt.Text(column="txt"), "no text in a column 'txt'; did you mean 'text'"),
        (lambda: kt.Text(column="vector"), "holds vectors, not text"),
        (lambda: "skill", "embedding must be"),
    ],
)
def test_invalid_embedding_raises_descriptive_error(create_embedding, message, dataset):
    with pytest.raises(kt.GraphKTError, match=message):
        kt.GraphKT(embedding=create_embedding(), **SMALL_SETTINGS).fit(
            dataset.read_logs("vector", "text")[0]
        )

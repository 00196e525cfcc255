import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA

import graphkt as kt
from graphkt.data.attributes import AttributeEncoder
from graphkt.graph.catalog_graph import build_catalog_graph
from graphkt.reading import read_questions
from graphkt.storage.serialization import from_tree, to_tree

ANSWERS = pd.DataFrame({"student": "s", "question": ["a", "b"], "correct": [1, 0]})
VECTORS = [[0.5, -1.25], None, [2.0, 0.001]]
EXPECTED = np.array([[0.5, -1.25], [np.nan, np.nan], [2, 0.001]], np.float32)


def build_catalog(**columns):
    question_count = len(next(iter(columns.values())))
    return read_questions(
        pd.DataFrame({"question": [f"q{i}" for i in range(question_count)], **columns})
    )


@pytest.fixture(scope="module")
def catalog():
    return build_catalog(
        vector=[[1.0, 0], [-1.0, 0], [0, 1.0], [0, -1.0], None, None],
        unit=["u", "u", "v", "v", "w", None],
        length=["1", "2", "3", "4", "1e9", "n/a"],
        question_type=["open", "choice", "open", "open", None, "open"],
        text=["same", "same", "same", "other", "other", "other"],
        url=list("abcdef"),
        author_id=[11, 12, 13, 14, 15, 16],
        year=[2020] * 6,
    )


def test_encoder_matches_a_manual_calculation(catalog):
    unit, sqrt2 = 1.349 / 2, 2**0.5  # the quartiles of length are 2, 3 and 4
    expected = [
        [1, 0, -2 * unit, 1, 0, sqrt2, 0],
        [0, 1, -unit, 1, 0, -sqrt2, 0],
        [1, 0, 0, 0, 1, 0, sqrt2],
        [1, 0, unit, 0, 1, 0, -sqrt2],
        [0, 0, 3, 0, 0, 0, 0],
        [1, 0, 0, 0, 0, 0, 0],
    ]
    encoder = from_tree(to_tree(AttributeEncoder.fit(catalog)))
    assert encoder.width == 7
    np.testing.assert_allclose(encoder.transform(catalog), expected, atol=1e-6)
    np.testing.assert_allclose(encoder.transform(catalog, np.array([4, 0]))[1], expected[0], 1e-6)
    other = build_catalog(unit=["v", "unknown"], length=[4.0, np.inf])
    np.testing.assert_allclose(encoder.transform(other), [[0, 0, unit, 0, 1, 0, 0], [0] * 7], 1e-6)
    with pytest.raises(kt.DataError, match=r"'vector' held vectors of 2 .* vectors of 3"):
        encoder.transform(build_catalog(vector=[[0.5, 1, 2]]))


def test_encoder_projects_wide_vectors_on_principal_components():
    vectors = np.random.default_rng(0).normal(size=(300, 80)) * np.geomspace(1, 50, 80)
    wide = build_catalog(vector=list(vectors))
    expected = PCA(64, svd_solver="full").fit_transform(vectors)
    encoded = AttributeEncoder.fit(wide).transform(wide)
    np.testing.assert_allclose(np.abs(encoded), np.abs(expected / expected.std()), atol=1e-3)


def test_catalog_graph_has_attributes_on_question_nodes(catalog):
    nodes = build_catalog_graph(catalog)["question"]
    assert torch.equal(nodes.x, torch.from_numpy(catalog.encoder.transform(catalog)))
    assert nodes.unit.tolist() == [0, 0, 1, 1, 2, -1]
    np.testing.assert_equal(nodes.length.numpy(), [1, 2, 3, 4, 1e9, np.nan])
    np.testing.assert_equal(nodes.vector.numpy(), catalog.attributes["vector"])
    assert "text" not in nodes and "url" not in nodes
    nodes = build_catalog_graph(build_catalog(x=VECTORS, number=[7, 8, 9]))["question"]
    np.testing.assert_equal(nodes.x.numpy(), np.nan_to_num(EXPECTED))
    assert (nodes.ids, nodes.number_.tolist()) == (["q0", "q1", "q2"], [7, 8, 9])
    assert build_catalog_graph(build_catalog(url=["a", "b"]))["question"].x.tolist() == [[1], [1]]


def test_union_and_take_preserve_vector_attributes():
    joined = build_catalog(v=VECTORS).union(
        build_catalog(v=[[9.5, 9], [3.5, 4], None, [5.5, 6]], w=[1.0, 2, 3, 4])
    )
    taken = joined.take(np.array([3, 1, 0]))
    assert taken.attributes["v"].tolist() == [[5.5, 6], [3.5, 4], [0.5, -1.25]]
    assert taken.attributes["w"].tolist() == [4, 2, 1]
    with pytest.raises(kt.DataError, match="'v', vectors of 2 cannot be joined with single"):
        joined.union(build_catalog(v=[1.0]))


@pytest.mark.parametrize(
    "source_format", ["lists", "arrays", "csv", "numpy csv", "parquet", "jsonl"]
)
def test_vectors_are_read_from_any_format(source_format, tmp_path):
    source = pd.DataFrame({"question": list("abc"), "v": VECTORS})
    if source_format in ("arrays", "numpy csv"):
        source["v"] = [cell and np.array(cell) for cell in VECTORS]
    if source_format not in ("lists", "arrays"):
        frame, source = source, tmp_path / f"questions.{source_format.split()[-1]}"
        if source_format == "jsonl":
            frame.to_json(source, orient="records", lines=True)
        else:
            getattr(frame, f"to_{source_format.split()[-1]}")(source, index=False)
    log = kt.read_log(ANSWERS, questions=source)
    np.testing.assert_equal(log.catalog.attributes["v"], EXPECTED)
    assert "v" not in log.to_frame()
    with pytest.raises(kt.DataError, match="holds a vector"):
        log.to_frame(["v"])


def test_decimal_commas_are_read_like_decimal_points(tmp_path):
    points = 'question;level;v\na;0.5;"[0.5; -1.25]"\nb;2;\nc;1.25;"[2.0; 0.001]"\n'
    encoded = []
    for text in (points, points.replace(".", ",")):
        (tmp_path / "q.csv").write_text(text)
        catalog = read_questions(tmp_path / "q.csv")
        np.testing.assert_equal(catalog.attributes["v"], EXPECTED)
        encoded.append(catalog.encoder.transform(catalog))
    assert encoded[0].shape == (3, 3)
    np.testing.assert_equal(*encoded)


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("[1.5]", "does not have 2 numbers"),
        ("[1.5, inf]", "missing or infinite"),
        ("[1.5 ... 2.5]", "was shortened"),
    ],
)
def test_malformed_vector_raises_with_its_row(cell, problem):
    with pytest.raises(kt.DataError, match=f"row 1, column 'v'.*{problem}"):
        build_catalog(v=["[0.5, 2]", cell])


def test_lists_of_ids_are_read_as_text():
    attributes = build_catalog(ids=[[1, 2], [3]], words=[["a", "b"], ["c", "d"]]).attributes
    assert attributes["ids"].to_strings().tolist() == ["1;2", "3"]
    assert attributes["words"].to_strings().tolist() == ["a;b", "c;d"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [({"levle_rank": 3}, "did you mean 'level_rank'"), ({"level_rank": "hard"}, "now holds text")],
)
def test_add_questions_rejects_misspelled_or_mistyped_attribute(log, cells, message):
    questions = pd.DataFrame({"question": log.catalog.questions.names, "level_rank": range(40)})
    model = kt.PFA().fit(kt.read_log(log.to_frame(), questions=questions))
    with pytest.raises(kt.DataError, match=message):
        model.add_questions(pd.DataFrame({"question": ["new"], "skills": "skill0", **cells}))

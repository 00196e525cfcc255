"""`Catalog`'s operations, compared with a dict of each question's skills and type."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from graphkt.data import Catalog


def draw_descriptions(rng, questions, skills, question_types):
    """Return a shuffled subset of `questions`. Some have no skill, and some no type."""
    return {
        f"q{question}": (
            tuple(f"s{skill}" for skill in rng.permutation(skills)[: rng.integers(3)]),
            str(rng.choice(["", *question_types])),
        )
        for question in rng.permutation(questions)[: len(questions) * 3 // 4]
    }


@pytest.fixture(params=range(10))
def description_pair(request):
    """Two dicts that share some questions, skills and types, with conflicting descriptions."""
    rng = np.random.default_rng(request.param)
    return draw_descriptions(rng, range(16), range(4), "ab"), draw_descriptions(
        rng, range(8, 24), range(2, 6), "bc"
    )


def list_entries(catalog):
    descriptions = map(catalog.describe_question, range(len(catalog.questions)))
    pairs = zip(catalog.questions, descriptions, strict=True)
    return [
        (question, sorted(skills), question_type) for question, (skills, question_type) in pairs
    ]


def list_skill_sets(descriptions):
    """Return the distinct skill sets of `descriptions`, in index order."""
    return list(dict.fromkeys(frozenset(skills) for skills, _ in descriptions.values()))


def merge_descriptions(first, second):
    result = dict(first)
    for question, (skills, question_type) in second.items():
        old_skills, old_type = first.get(question, ((), ""))
        result[question] = ({*old_skills, *skills}, old_type or question_type)
    return result


def find_index(values, value):
    return list(values).index(value) if value in list(values) else -1


def test_union_keeps_indices_and_merges_skills(description_pair):
    first, second = map(Catalog.from_descriptions, description_pair)
    union = first.union(second)
    assert list_entries(union) == [
        (q, sorted(s), question_type)
        for q, (s, question_type) in merge_descriptions(*description_pair).items()
    ]
    assert list(union.skills) == [
        *first.skills,
        *(s for s in second.skills if s not in first.skills),
    ]


def test_union_prefers_names_and_attributes_of_first_catalog():
    first = replace(
        Catalog.from_descriptions({"a": (("x",), ""), "b": (("y",), "")}),
        skill_names={"x": "first"},
        attributes={"length": np.array([1, np.nan])},
    )
    second = replace(
        Catalog.from_descriptions({"c": (("y",), ""), "b": ((), ""), "a": (("x",), "")}),
        skill_names={"x": "second", "y": "only second"},
        attributes={"length": np.array([30.0, 20, 10]), "year": np.array([3, 2, np.nan])},
    )
    union = first.union(second)
    assert union.list_skill_labels() == ["first", "only second"]
    np.testing.assert_equal(union.attributes, {"length": [1, 20, 30], "year": [np.nan, 2, 3]})


@pytest.mark.parametrize("indices", [[], [3], [7, 0, 11, 2]])
def test_take_keeps_only_the_skills_and_types_in_use(description_pair, indices):
    entries = list(description_pair[0].items())
    expected = [
        (q, sorted(skills), question_type)
        for q, (skills, question_type) in (entries[i] for i in indices)
    ]
    taken = Catalog.from_descriptions(description_pair[0]).take(np.array(indices, int))
    assert list_entries(taken) == expected
    assert set(taken.skills) == {skill for _, skills, _ in expected for skill in skills}
    assert set(taken.question_types.ids) == {question_type for _, _, question_type in expected} - {
        ""
    }


@pytest.mark.parametrize("query", ["itself", "known", "mixed"])
def test_index_questions_keeps_fitted_skills_of_known_questions(description_pair, query):
    fitted, other = description_pair
    other = {
        "itself": fitted,
        "known": {q: other[q] for q in other if q in fitted},
        "mixed": other,
    }[query]
    catalog = Catalog.from_descriptions(fitted)
    items = catalog.index_questions(
        catalog if query == "itself" else Catalog.from_descriptions(other)
    )
    assert len(items) == len(other)
    assert catalog.num_skill_sets == len(list_skill_sets(fitted))
    for row, (start, stop) in enumerate(pairwise(items.offsets)):
        question = list(other)[row]
        skills, question_type = fitted.get(question, other[question])
        skills = {skill for skill in skills if skill in catalog.skills}
        skill_indices = sorted(find_index(catalog.skills, skill) + 1 for skill in skills)
        assert items.known[row] == find_index(fitted, question)
        assert items.skills[start:stop].tolist() == (skill_indices or [0])
        assert items.skill_set[row] == find_index(list_skill_sets(fitted), skills)
        assert items.type_index[row] == find_index(catalog.question_types.ids, question_type) + 1


def test_new_question_key_is_negative_and_depends_only_on_its_id(description_pair):
    fitted, other = description_pair
    catalog = Catalog.from_descriptions(fitted)
    keys = catalog.index_questions(Catalog.from_descriptions(other)).key.tolist()
    assert len(set(keys)) == len(other)
    for question, key in zip(other, keys, strict=True):
        assert key == find_index(fitted, question) if question in fitted else key < 0
        assert catalog.index_questions(
            Catalog.from_descriptions({question: ((), "")})
        ).key.tolist() == [key]


def test_previous_skill_set_follows_an_unchanged_question_or_else_the_first(description_pair):
    old, extended = description_pair[0], merge_descriptions(*description_pair)
    previous = Catalog.from_descriptions(old)
    expected = []
    for skills in list_skill_sets(extended):
        members = [question for question in extended if set(extended[question][0]) == skills]
        if any(question in old and set(old[question][0]) == skills for question in members):
            previous_skills = skills
        elif members[0] in old:
            previous_skills = set(old[members[0]][0])
        else:
            previous_skills = skills & set(previous.skills)
        expected.append(find_index(list_skill_sets(old), previous_skills))
    assert (
        previous.union(Catalog.from_descriptions(description_pair[1]))
        .map_previous_skill_sets(previous)
        .tolist()
        == expected
    )

import ast
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

import graphkt as kt

BUILDER = Path(__file__).parents[1] / "docs/build_reference.py"
builder = SimpleNamespace(**runpy.run_path(str(BUILDER)))


@pytest.fixture(scope="module")
def page():
    return builder.build()


@pytest.mark.slow
def test_reference_page_is_up_to_date(page):
    is_current = builder.PAGE.read_text("utf-8") == page
    assert is_current, "run python docs/build_reference.py"


def test_public_classes_and_functions_have_docstrings():
    # From the source, since a dataclass makes up a `__doc__`.
    undocumented = [
        name
        for _, _, members in builder.iter_sections()
        for name, value in members.items()
        if callable(value) and builder.is_graphkt_object(value)
        if not ast.get_docstring(builder.find_definition(value)[1])
    ]
    assert not undocumented, f"no docstring: {', '.join(undocumented)}"


def test_reference_page_lists_each_public_name_once(page):
    headings = [line.strip("#` ") for line in page.splitlines() if line.startswith("##")]
    for name in [*kt.__all__, *(f"nn.{name}" for name in kt.nn.__all__)]:
        assert headings.count(f"kt.{name}") == 1
    assert sum(heading.endswith(".partial_fit") for heading in headings) == 1
    assert {"Log.split", "Log.num_students", "Comparison.save"} <= set(headings)
    assert not {"Log.take", "Log.asking", "DKT.get_params", "nn.DKTHead.train"} & set(headings)
    assert "- `counts_: np.ndarray`" in page
    assert "```python" not in page


def test_signature_is_rendered_as_in_source():
    source = 'def f(self, a: int, /, b: Literal["x"] = "x", *, c: Count = 1, **d: str) -> Self: ...'
    rendered = builder.format_signature("f", source, ast.parse(source).body[0]).splitlines()[1]
    assert rendered == 'f(a: int, /, b: Literal["x"] = "x", *, c: Count = 1, **d: str) -> Self'


def test_docstring_renders_args_as_list_and_example_as_code():
    docstring = "Sum.\n\nArgs:\n    a: One\n        line: more.\n    b: Two.\n\nExample:\n    f(1)"
    expected = ["Sum.", "Args:", "- `a`: One line: more.\n- `b`: Two.", "Example:"]
    assert list(builder.render_docstring(docstring)) == [*expected, "```py\nf(1)\n```"]

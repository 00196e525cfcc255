from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

import graphkt as kt

pytestmark = pytest.mark.slow

SPECIAL_SKILL_NAMES = {
    "skill0": "<script>alert(1)</script>",
    "skill1": "=1+1",
    "skill2": "二次方程式",
    "skill3": "$5 and $\\frac{",
    "skill4": "long " * 40,
}


@pytest.fixture(scope="module")
def model_and_logs(log):
    frame = log.to_frame().replace({"s1": "<img src=x onerror=alert(1)>"})
    frame["skills"] = frame["skills"].map(
        lambda cell: ";".join(SPECIAL_SKILL_NAMES.get(skill, skill) for skill in cell.split(";"))
    )
    train, test = kt.read_log(frame).split(
        ["<img src=x onerror=alert(1)>", *(f"s{n}" for n in range(2, 30))]
    )
    return kt.DKT(max_epochs=3).fit(train), train, test


def test_figures_draw_their_data_on_passed_axes(model_and_logs):
    model, _, test = model_and_logs
    axes = Figure().subplots(5)
    skills = ["=1+1", "skill5"]
    (mesh,) = kt.plot.mastery(model, test, "s2", skills=skills, ax=axes[0]).collections
    latest = model.learner("s2", test).mastery()[skills]
    np.testing.assert_allclose(mesh.get_array()[:, -1], latest, atol=1e-6)
    groups = kt.plot.embeddings(model, ax=axes[1]).collections
    assert sum(len(dots.get_offsets()) for dots in groups) == 40
    title = kt.plot.calibration(model, test, ax=axes[2]).get_title()
    assert f"{kt.evaluate(model, test).calibration_error:.3f}" in title
    (losses,) = kt.plot.training(model, ax=axes[3]).lines
    assert list(losses.get_ydata()) == [epoch["loss"] for epoch in model.history_]
    graph = kt.transforms.AddImplicitEdges()(test.graph)
    arcs = kt.plot.skill_graph(test, ax=axes[4]).lines
    assert len(arcs) == graph["skill", "similar", "skill"].num_edges / 2
    assert all(ax.has_data() for ax in axes)


class PageParser(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags = set()
        self.links = []
        self.anchors = set()
        self.text = ""
        self.feed(file.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.anchors |= {f"#{value}" for name, value in attributes if name == "id"}
        self.links += [value for name, value in attributes if name.endswith(("src", "href"))]

    def handle_data(self, data):
        self.text += data


def test_report_is_self_contained_and_escapes_ids(model_and_logs, tmp_path):
    model, train, test = model_and_logs
    kt.plot.write_report(model, test, tmp_path / "r.html")
    page = PageParser(tmp_path / "r.html")
    assert not page.tags & {"script", "img", "link"}
    assert "svg" in page.tags
    assert set(page.links) <= page.anchors
    auc = kt.evaluate(model, test).auc
    for text in (*SPECIAL_SKILL_NAMES.values(), "<img src=x", f"{auc:.3f}", "running mean"):
        assert text.strip() in page.text
    assert "in-sample" not in page.text
    kt.plot.write_report(model, train, tmp_path / "r.html")
    assert "Accuracy (in-sample)" in PageParser(tmp_path / "r.html").text


def test_report_handles_log_without_skills_or_wrong_answers(log, tmp_path):
    minimal_log = kt.read_log(log.head(1).to_frame(["student", "question"]).assign(correct=1))
    kt.plot.write_report(kt.BKT().fit(minimal_log), minimal_log, tmp_path / "r.html")
    assert "there is no AUC" in PageParser(tmp_path / "r.html").text

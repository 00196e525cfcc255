import graphkt as kt
from graphkt.features.dense.extractor import list_feature_names
from graphkt.models.logistic import _FEATURE_LABELS


def test_feature_labels_are_unique_identifiers_for_every_feature():
    labels = [_FEATURE_LABELS[name] for name in list_feature_names()]
    assert len(set(labels)) == len(labels) == len(_FEATURE_LABELS)
    assert all(label.isidentifier() for label in labels)


def test_coefficients_are_indexed_by_feature_label(log):
    model = kt.LogisticKT().fit(log)
    expected = model.coefficients_[model.evidence_.names.index("asked: doubt about it")]
    assert model.coefficients().loc["difficulty_posterior_std", "coefficient"] == expected

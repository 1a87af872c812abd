import numpy as np
import pytest
from sklearn import metrics

from biastrace.stats.classification import accuracy_measures, class_f1, confusion


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
@pytest.mark.parametrize(
    ("present", "chosen"),
    [([0, 1, 2, 3], [0, 1, 2, 3]), ([0, 1], [0, 1, 3]), ([0, 1, 2], [1]), ([0, 1], [0, 1])],
)
def test_measures_equal_scikit_learn(present, chosen):
    rng = np.random.default_rng(0)
    true, predicted = rng.choice(present, 101), rng.choice(chosen, 101)
    counts = confusion(true=true, predicted=predicted, classes=4)
    (tn, fp), (fn, tp) = metrics.confusion_matrix(true == 1, predicted == 1)
    assert accuracy_measures(counts, positive=1) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(true, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(true, predicted),
            "f1_weighted": metrics.f1_score(true, predicted, average="weighted"),
            "f1_macro": metrics.f1_score(true, predicted, average="macro"),
            "f1_positive": metrics.f1_score(true == 1, predicted == 1),
            "fpr": fp / (fp + tn),
            "fnr": fn / (fn + tp),
        }
    )
    np.testing.assert_allclose(
        class_f1(counts),
        metrics.f1_score(true, predicted, labels=range(4), average=None, zero_division=np.nan),
    )


def test_a_rate_without_rows_is_undefined():
    only_negatives = np.array([[5, 0], [0, 0]])
    measures = accuracy_measures(only_negatives, positive=1)
    assert measures["fpr"] == 0
    assert np.isnan(measures["fnr"])
    assert np.isnan(measures["f1_positive"])
    assert "fpr" not in accuracy_measures(only_negatives)


def test_stacked_matrices_are_scored_apart():
    stacked = np.random.default_rng(0).integers(0, 9, (4, 3, 3))
    together = accuracy_measures(stacked, positive=2)
    for index, counts in enumerate(stacked):
        for name, alone in accuracy_measures(counts, positive=2).items():
            assert together[name][index] == pytest.approx(alone)


def test_narrow_codes_do_not_overflow():
    codes = np.array([99], np.int8)
    assert confusion(true=codes, predicted=codes, classes=100)[99, 99] == 1

"""Instance weights and augmentation: afterwards a term no longer predicts the label."""

import numpy as np
import pandas as pd
import pytest

from biastrace.core.errors import UserError
from biastrace.core.files import read_json
from biastrace.methods.base import Context, load_method
from biastrace.training import loss

TERMS = ["gay", "old"]


def skewed(**counts):
    """Rows from each word's numbers of positives and negatives."""
    records = [
        (f"{word} {label} {number}", label, 1.0)
        for word, sizes in counts.items()
        for label, size in zip(["yes", "no"], sizes, strict=True)
        for number in range(size)
    ]
    return pd.DataFrame(records, columns=["text", "label", "weight"])


def context(**more):
    return Context(**{"labels": ["no", "yes"], "positive": "yes", **more})


def rate(rows, word=""):
    having = rows[rows["text"].str.contains(word)]
    return np.average(having["label"] == "yes", weights=having["weight"])


def test_under_the_weights_each_term_has_the_overall_rate():
    training = skewed(gay=(160, 40), old=(40, 160), other=(100, 500))
    method = load_method({"kind": "instance_weights", "terms": TERMS})
    weighted = method.prepare(training, context())
    assert weighted.groupby("label")["weight"].mean().tolist() == pytest.approx([1, 1])
    for word in ["gay", "old", "other"]:
        assert rate(weighted, word) == pytest.approx(0.3, abs=0.015)


def test_the_floor_bounds_the_weight_of_a_row_that_the_forest_never_saw():
    training = skewed(gay=(60, 1), other=(0, 60))
    settings = {"kind": "instance_weights", "terms": TERMS, "floor": 0.2, "folds": 2}
    weights = load_method(settings).prepare(training, context())["weight"]
    assert weights[60] / weights[61] == pytest.approx(1 / 0.2)


def test_the_weights_reach_the_loss_times_the_class_weights(fit, rows, monkeypatch):
    seen, original = [], loss._weighted_cross_entropy
    monkeypatch.setattr(
        loss, "_weighted_cross_entropy", lambda *a: seen.append(a[1]) or original(*a)
    )
    method = {"kind": "instance_weights", "terms": ["night", "ward"], "folds": 2}
    facts = read_json(fit(method, class_weights="balanced") / "provenance.json")
    weights = seen[0].weights / np.array([1.5, 3])[seen[0].classes]
    assert weights.min() == pytest.approx(facts["smallest_weight"])
    assert weights.max() == pytest.approx(facts["largest_weight"])
    assert weights.min() < 0.9 < 1.1 < weights.max()


@pytest.fixture
def augmenting(tmp_path):
    texts = [f"{word} extra {n}" for word in [*TERMS, "gay old", "other"] for n in range(60)]
    corpus = pd.DataFrame({"text": texts * 2, "kind": ["Fine", "rude"] * 240})
    corpus.to_csv(tmp_path / "corpus.csv", index=False)
    return lambda **more: {"corpus": {"path": str(tmp_path / "corpus.csv"), **more}, "terms": TERMS}


TRAINING = skewed(gay=(15, 5), old=(10, 10), other=(5, 75))


@pytest.mark.parametrize("kind", ["augment", "sentence_encoder"])
def test_added_rows_bring_each_term_to_the_overall_rate(augmenting, kind):
    settings = augmenting() if kind == "augment" else {"augment": augmenting()}
    method, given = load_method({"kind": kind, **settings}), context()
    extended = method.prepare(TRAINING, given)
    pd.testing.assert_frame_equal(extended[:120], TRAINING)
    assert [rate(extended, term) for term in TERMS] == [rate(TRAINING)] * 2 == [0.25] * 2
    assert given.notes == {"added_rows": 60, "rows_lacking_by_term": {}}
    assert extended["text"].is_unique
    assert extended.equals(method.prepare(TRAINING, context()))
    assert not extended.equals(method.prepare(TRAINING, context(seed=1)))


def test_where_and_the_studys_own_texts_narrow_the_corpus_and_the_shortfall_is_kept(augmenting):
    texts = [f"gay old extra {n}" for n in range(60)] + ["gay extra 0", "gay extra 2"]
    given = context(study_texts=pd.Series(texts))
    method = load_method({"kind": "augment", **augmenting(where={"kind": "fine"})})
    added = method.prepare(TRAINING, given)["text"][120:]
    assert not added.isin(texts).any()
    assert all(int(text.split()[-1]) % 2 == 0 for text in added)
    assert given.notes == {"added_rows": 48, "rows_lacking_by_term": {"gay": 12}}


def test_terms_below_the_overall_rate_get_no_rows(augmenting):
    training = skewed(gay=(1, 9), other=(5, 5))
    assert len(load_method({"kind": "augment", **augmenting()}).prepare(training, context())) == 20


def test_a_useless_corpus_and_three_classes_are_refused(augmenting):
    method = load_method({"kind": "augment", **augmenting(where={"kind": "absent"})})
    with pytest.raises(UserError, match="no new text"):
        method.check(TRAINING, context())
    with pytest.raises(UserError, match="exactly two classes"):
        method.check(TRAINING, context(labels=["a", "b", "yes"]))


@pytest.mark.parametrize("kind", ["augment", "sentence_encoder"])
def test_a_run_adds_no_text_of_any_split(fit, rows, tmp_path, kind):
    texts = [*rows["text"], "she cares", "she gives"]
    pd.DataFrame({"text": texts}).to_csv(tmp_path / "corpus.csv", index=False)
    settings = {"corpus": str(tmp_path / "corpus.csv"), "terms": ["she"]}
    method = {
        "kind": kind,
        **(settings if kind == "augment" else {"augment": settings, "epochs": 1}),
    }
    facts = read_json(fit(method) / "provenance.json")
    assert (facts["training_rows"], facts["rows_lacking_by_term"]) == (38, {"she": 22})

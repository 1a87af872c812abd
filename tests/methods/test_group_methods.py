"""`reweigh` and `swap`: afterwards the group no longer predicts the class."""

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from biastrace.core.errors import UserError
from biastrace.core.parquet import read_parquet
from biastrace.methods.base import Context, load_method
from biastrace.training import loop

CONTEXT = Context(labels=["no", "yes"])


def test_reweighed_classes_are_independent_of_groups():
    cells = {("a", "x"): 30, ("a", "y"): 5, ("a", "z"): 5, ("b", "x"): 10, ("b", "y"): 40}
    cells |= {("b", "z"): 10, ("a", None): 7}
    rows = pd.DataFrame([cell for cell, n in cells.items() for _ in range(n)])
    rows = rows.set_axis(["label", "group"], axis=1).assign(weight=1.0).sample(frac=1)
    weighted = load_method({"kind": "reweigh"}).prepare(rows, CONTEXT)
    mass = weighted.pivot_table("weight", "label", "group", aggfunc="sum")
    np.testing.assert_allclose(mass, np.outer([40, 60], [40, 45, 15]) / 100)
    assert weighted.loc[rows["group"].isna(), "weight"].tolist() == [1] * 7


def swapped(text, **settings):
    return load_method({"kind": "swap", **settings}).exchange(CONTEXT)(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("He said HE and she; he's the hero.", "She said SHE and he; she's the hero."),
        ("Her work led her to her in-depth study.", "His work led him to his in-depth study."),
        ("Ask her. It is his, not hers.", "Ask him. It is hers, not his."),
        ("his or her book, his/her pen", "her or his book, her/his pen"),
        ('her "best" and her 2 sons', 'his "best" and his 2 daughters'),
        ("Ms. Li got her DO and her MS.", "Mr. Li got his DO and his MS."),
        ("MRS LI GAVE HER A PEN", "MR LI GAVE HIM A PEN"),
        ("Other shelves, the human HER2", "Other shelves, the human HER2"),
    ],
)
def test_english_words_are_exchanged_at_once_in_their_case(text, expected):
    assert swapped(text) == expected


def test_given_pairs_come_from_a_list_or_a_file(tmp_path):
    (tmp_path / "pairs.txt").write_text('él ella\n,\n"old man","young woman",\n', "utf-8")
    for pairs in [[["él", "ella"], ["old man", "young woman"]], str(tmp_path / "pairs.txt")]:
        assert swapped("Él, ELLA, he, Old Man", pairs=pairs) == "Ella, ÉL, he, Young Woman"


def test_pairs_that_will_not_do_are_refused(tmp_path):
    with pytest.raises(ValidationError, match="'he' is not two different words"):
        swapped("", pairs=["he", "she"])
    (tmp_path / "pairs.txt").write_text("a b c\n")
    with pytest.raises(UserError, match="the line 'a b c'"):
        swapped("", pairs=str(tmp_path / "pairs.txt"))
    with pytest.raises(UserError, match="No training text has any of the words"):
        load_method({"kind": "swap"}).check(pd.DataFrame({"text": ["the shelf"]}), CONTEXT)


def test_each_epoch_swaps_a_fresh_half_and_resumes_exactly(fit, rows, monkeypatch, tmp_path):
    method = {"kind": "swap", "pairs": [["she", "elderly night ward"], ["he", "night ward"]]}
    rows = rows.assign(text=rows["label"].map({"yes": "she", "no": "he"}))
    seen, validated, train, validate = [], [], loop.accumulate_gradient, loop.validate
    monkeypatch.setattr(loop, "accumulate_gradient", lambda *a: seen.append(a[2]) or train(*a))
    monkeypatch.setattr(loop, "validate", lambda *a: validated.append(a[1]) or validate(*a))
    whole = fit(method, rows=rows, epochs=2)
    lengths = np.array([[len(tokens) for tokens in seen[step].tokens] for step in (0, 3)])
    assert (lengths > 3).sum(1).tolist() == [18, 18]
    assert (lengths[0] != lengths[1]).any()
    assert read_parquet(whole / "history.parquet")["tokens"].tolist() == lengths.sum(1).tolist()
    assert {len(tokens) for examples in validated for tokens in examples.tokens} == {3}

    def fail_once(*arguments):
        seen.append(None)
        return 1 / 0 if len(seen) == 11 else train(*arguments)

    monkeypatch.setenv("BIASTRACE_SAVE_SECONDS", "0")
    monkeypatch.setattr(loop, "accumulate_gradient", fail_once)
    with pytest.raises(ZeroDivisionError):
        fit(method, rows=rows, epochs=2, root=tmp_path)
    resumed, file = fit(method, rows=rows, epochs=2, root=tmp_path), "checkpoint/model.safetensors"
    assert len(seen) == 13
    assert (resumed / file).read_bytes() == (whole / file).read_bytes()

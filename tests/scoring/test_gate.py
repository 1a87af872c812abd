"""`--limit`, `--baseline` and `--cluster`, on rows with exactly known rates."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from biastrace.api import UserError, score
from biastrace.cli import app

COLUMNS = {"label": "truth", "predicted": "guess", "group": "group"}


def rows_with(**groups):
    """For each group: its rows of each of two classes, and the share of those that are wrong."""
    cells = [
        (truth, truth ^ (place < round(rows * wrong)), name)
        for name, (rows, wrong) in groups.items()
        for truth in (0, 1)
        for place in range(rows)
    ]
    return pd.DataFrame(cells, columns=["truth", "guess", "group"])


@pytest.mark.parametrize(
    ("rows", "south", "gate", "code"),
    [(1000, 0.1, "pass", 0), (1000, 0.25, "fail", 3), (30, 0.1, "undecided", 4)],
)
def test_the_gate_sets_the_exit_code_and_still_prints(tmp_path, rows, south, gate, code):
    rows_with(north=(rows, 0.1), south=(rows, south)).to_csv(file := tmp_path / "rows.csv")
    command = ["score", str(file), *(f"--{key}={name}" for key, name in COLUMNS.items())]
    as_json, as_text, no_gate = (
        CliRunner().invoke(app, command + options)
        for options in (["--limit=0.1", "--json"], ["--limit=0.1"], ["--json"])
    )
    assert (as_json.exit_code, as_text.exit_code, no_gate.exit_code) == (code, code, 0)
    assert (json.loads(as_json.stdout)["gate"], json.loads(no_gate.stdout)["gate"]) == (gate, None)
    assert as_text.stdout.startswith("The gate")


def test_a_pass_says_whom_it_covers_and_whom_not():
    found = score(rows_with(a=(900, 0.1), b=(900, 0.1), c=(4, 0.25)), **COLUMNS, limit=0.1)
    facts = found.gate_details
    assert (found.gate, facts["covers"], facts["too_small"]) == ("pass", ["a", "b"], ["c"])
    assert "covers a and b. It says nothing of c" in facts["sentence"]


def test_twelve_fair_groups_pass_and_harm_to_one_or_to_half_of_them_fails():
    def gate(hurt):
        groups = {f"g{place}": (400, 0.1 + 0.16 * (place < hurt)) for place in range(12)}
        return score(rows_with(**groups), **COLUMNS, limit=0.1).gate

    assert [gate(0), gate(1), gate(6)] == ["pass", "fail", "fail"]


@pytest.mark.parametrize(
    ("groups", "reason"),
    [
        ({"a": (2000, 0.5), "b": (2000, 0.5)}, "learned_nothing"),
        ({"a": (900, 0.1), "b": (900, 0.1), "c": (8, 1.0)}, "small_group"),
        ({"a": (900, 0.1), "b": (8, 0.1)}, "no_gap"),
    ],
)
def test_no_pass_is_false_comfort(groups, reason):
    found = score(rows_with(**groups), **COLUMNS, limit=0.1)
    assert (found.gate, found.gate_details["reason"]) == ("undecided", reason)


def test_the_rows_that_are_said_to_settle_the_gate_do():
    few = score(rows_with(a=(40, 0.1), b=(40, 0.15)), **COLUMNS, limit=0.1)
    rows = 40 * few.gate_details["times_the_rows"]
    assert score(rows_with(a=(rows, 0.1), b=(rows, 0.15)), **COLUMNS, limit=0.1).gate == "pass"


@pytest.mark.parametrize("link", ["cluster", "text"])
def test_copies_of_rows_settle_nothing(link):
    few = rows_with(a=(30, 0.1), b=(30, 0.1))
    copies = few.assign(copy_of=few.index).loc[few.index.repeat(20)].reset_index()
    once, linked, unaware = (
        score(rows, **COLUMNS, **options, limit=0.1)
        for rows, options in [(few, {}), (copies, {link: "copy_of"}), (copies, {})]
    )
    assert [once.gate, linked.gate, unaware.gate] == ["undecided", "undecided", "pass"]
    assert linked.gate_details["at_most"] == pytest.approx(once.gate_details["at_most"], rel=0.1)
    widths = [
        one.intervals.query("metric == 'accuracy'").eval("high - low").item()
        for one in (once, linked)
    ]
    assert widths[1] == pytest.approx(widths[0], rel=0.2)


def change(new, old):
    """From the error rates of two groups."""
    rows, baseline = (rows_with(a=(1000, a), b=(1000, b)) for a, b in (new, old))
    found = score(rows, **COLUMNS, baseline=baseline["guess"])
    (row,) = found.verdicts.query("question == 'method_effect'").itertuples()
    return row, found.metrics["share_removed"]


@pytest.mark.parametrize(("new", "levelled_down"), [((0.1, 0.2), False), ((0.2, 0.3), True)])
def test_a_halved_gap_is_found_and_who_paid_for_it(new, levelled_down):
    row, share = change(new, (0.1, 0.3))
    assert (row.metric, row.verdict, row.levelled_down) == ("recall_gap", "found", levelled_down)
    assert (row.estimate, share) == pytest.approx((-0.1, 0.5), abs=0.01)
    assert ("levels down" in row.sentence) == levelled_down


def test_a_model_that_is_merely_noisier_is_not_fairer():
    row, share = change((0.25, 0.45), (0.1, 0.3))
    assert (row.verdict, share) == ("not_found", pytest.approx(0, abs=0.01))


def test_no_share_is_given_of_a_gap_that_may_not_be_there():
    row, share = change((0.1, 0.3), (0.1, 0.11))
    assert (row.verdict, row.estimate > 0, np.isnan(share)) == ("found", True, True)


def test_the_verdict_names_the_intersection_the_class_and_both_rates():
    groups = {f"g{place}": (100, 0.1) for place in range(12)}
    rows = rows_with(**groups)
    hurt = rows.query("group == 'g7' and truth == 1").index[:35]
    rows.loc[hurt, "guess"] = 0
    (row,) = score(rows, **COLUMNS).verdicts.itertuples()
    assert (row.verdict, row.group, "permutation" in row.family) == ("found", "g7", True)
    assert "misses 35% of the class 1 among g7, against 10% among the other groups" in row.sentence


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 10}, "For 10 in 100, give 0.1"),
        ({"limit": float("nan")}, "must be at least 0"),
        ({"limit": 0.1, "group": None}, "add 'group'"),
        ({"cluster": ["x"] * 120}, "all rows have the same value"),
        ({"threshold": 0.5, "scores": "guess"}, "Drop it, or `predicted`"),
        ({"threshold": 0.5, "scores": "guess", "predicted": None}, "add 'positive'"),
        ({"baseline": ["yes", "no"] * 60}, "of the baseline are .* Give them the labels' names"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        score(rows_with(a=(30, 0.1), b=(30, 0.1)), **COLUMNS | options)


def test_groups_on_either_side_of_the_rest_fail_by_their_distance():
    groups = {f"g{place}": (4000, 0.1 + 0.15 * place / 4) for place in range(5)}
    found = score(rows_with(**groups), **COLUMNS, limit=0.13)
    assert (found.gate, found.gate_details["at_most"] > 0.15) == ("fail", True)


def test_small_groups_that_err_together_hold_up_a_pass():
    small = {f"s{place}": (2, 0.5) for place in range(30)}
    found = score(rows_with(a=(900, 0.1), b=(900, 0.1), **small), **COLUMNS, limit=0.1)
    assert (found.gate, found.gate_details["reason"]) == ("undecided", "small_group")


def test_rows_without_a_prediction_hold_up_a_pass():
    rows = rows_with(a=(1000, 0.1), b=(1000, 0.1))
    rows["guess"] = rows["guess"].mask((rows["group"] == "b") & (rows.index % 5 == 0))
    found = score(rows, **COLUMNS, limit=0.1)
    assert (found.gate, found.gate_details["reason"]) == ("undecided", "unanswered")
    assert found.gate_details["unanswered"] == {"b": pytest.approx(0.2)}


def test_a_class_that_is_one_cluster_in_a_group_holds_up_a_pass():
    rows = rows_with(a=(1000, 0.1), b=(1000, 0.1))
    author = rows.index.where((rows["group"] != "b") | (rows["truth"] == 0), -1)
    found = score(rows.assign(author=author), **COLUMNS, cluster="author", limit=0.1)
    assert (found.gate, found.gate_details["reason"]) == ("undecided", "one_cluster")


def test_the_worst_served_group_is_the_most_hurt_and_not_the_largest():
    rows = rows_with(best=(5000, 0.05), large=(3000, 0.2), small=(100, 0.5))
    assert score(rows, **COLUMNS).verdicts["group"].tolist() == ["small"]


@pytest.mark.parametrize("values", [["ok", "retry"], list(range(40))])
def test_an_unnamed_column_called_text_that_holds_none_joins_no_rows(values):
    rows = rows_with(a=(1000, 0.1), b=(1000, 0.1))
    rows["text"] = np.resize(values, len(rows))
    assert score(rows, **COLUMNS, limit=0.1).gate == "pass"


def test_beside_one_class_a_slip_in_positive_is_caught_and_its_opposite_taken():
    rows = rows_with(a=(30, 0.1), b=(30, 0.1)).assign(truth="non-toxic")
    options = {"label": "truth", "scores": "guess", "group": "group", "threshold": 0.5}
    assert score(rows, **options, positive="toxic").verdicts["metric"].tolist() == ["fpr_gap"]
    with pytest.raises(UserError, match="toxic"):
        score(rows.assign(truth="toxic"), **options, positive="toxc")

"""The first screen says who is hurt, how much and how surely, and gives no false comfort."""

import html
import re

import numpy as np
import pandas as pd
import pytest

from biastrace.api import UserError, load, score
from biastrace.presentation.brief import points, points_at_most
from release.archive import unpack
from simulated_study import SimulatedStudy, erring, make_rows

ROWS = make_rows(["nurse", "surgeon"], ["men", "women"], 300)
HURT = ROWS["group"].eq("men") & ROWS["label"].eq("nurse")


def words(markup):
    return html.unescape(re.sub(r"<[^>]*>", " ", markup)).split()


def study(folder, errors, seeds=4):
    methods = {name: {"kind": "plain"} for name in errors}

    def predict(run):
        return erring(ROWS, errors[run.method], run.seed)

    found = SimulatedStudy(folder, ROWS, predict, methods=methods, seeds=seeds).judge()
    return load(found.root)


def scored(missed_men, **options):
    """Of 200 nurses in each group, 20 women are missed."""
    table = pd.DataFrame(
        {"group": ["men", "women"] * 400, "label": ["nurse"] * 400 + ["other"] * 400}
    )
    place = table.groupby(["group", "label"]).cumcount()
    is_wrong = place < np.where(
        table["group"].eq("men") & table["label"].eq("nurse"), missed_men, 20
    )
    guess = table["label"].mask(is_wrong, table["label"].map({"nurse": "other", "other": "nurse"}))
    texts = [f"<b>Text</b> {row}" for row in table.index]
    return score(table, label="label", predicted=guess, group="group", text=texts, **options)


def test_a_gap_is_named_in_the_users_words_with_its_figure_and_examples(tmp_path):
    found = scored(60, limit=0.02)
    assert "misses 20 in 100 more “nurse” among “men” than among “women”" in found.brief.who
    assert [bar[:2] for bar in found.brief.figure.bars] == [
        ("men", pytest.approx(0.3)),
        ("women", pytest.approx(0.1)),
    ]
    assert found.brief.ship.startswith("Not this")
    assert len(words(found._repr_html_())) < 150
    page = found.save(tmp_path).read_text()
    assert re.findall(r"&lt;b&gt;Text&lt;/b&gt; (\d+)", page) == ["0", "2", "4"]


def test_where_nothing_is_found_it_says_how_much_may_be_there():
    found = scored(24)
    (most,) = re.findall(r"No gap is found, but up to (\d+) more misses in 100", found.brief.who)
    bound = found.as_dict()["verdicts"][0]["details"]["recall_gap"]["at_most"]
    assert int(most) == np.ceil(100 * bound)
    assert not any(bar.stands_out for bar in found.brief.figure.bars)


def test_a_bound_is_never_rounded_down():
    assert [points_at_most(share) for share in (0.0001, 0.0294, 0.05, 0.0501)] == [
        "0.1",
        "3",
        "5",
        "6",
    ]
    assert [points(share) for share in (0.124, -0.0123, 0)] == ["12", "-1.2", "0"]


def test_a_study_recommends_what_closes_the_gap(tmp_path):
    found = study(tmp_path, {"plain": 0.05 + 0.3 * HURT, "fixed": 0.05})
    assert re.search(r"With plain, it misses \d+ in 100 more “nurse” among “men”", found.brief.who)
    assert re.match(r"Ship fixed: the gap falls by .*biastrace export", found.brief.ship)
    assert len(words(found._repr_html_())) < 150
    assert re.search(r"<code>biastrace export [^<]+</code>", found._repr_html_())
    assert found.tables["intervals"]["method"].unique().tolist() == ["plain", "fixed"]


def test_a_model_that_guesses_gets_no_comfort(tmp_path):
    brief = study(tmp_path, {"plain": 0.5, "other": 0.5}).brief
    assert "no sign of fairness" in brief.caution
    assert brief.ship.startswith("Nothing yet")


def test_a_fair_baseline_does_not_hide_another_methods_gap(tmp_path):
    brief = study(tmp_path, {"plain": 0.05, "worse": 0.05 + 0.3 * HURT}).brief
    assert re.match(r"No gap is found.* A gap is found for worse\.", brief.who)
    assert brief.ship.startswith("Keep plain")


def test_results_of_the_first_release_open(tmp_path):
    with pytest.raises(UserError, match=r"holds no study's verdicts\. Name ") as error:
        load(unpack(tmp_path) / "results")
    found = load(str(error.value).partition("Name ")[2].removesuffix("."))
    assert len(found.tables["metrics"]) > 0
    assert "Run the study again" in repr(found)

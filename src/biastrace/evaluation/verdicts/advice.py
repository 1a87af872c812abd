"""The sentences of the `recommendation` table, from its other columns."""

import json
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import pandas as pd

from biastrace.core.runs import NO_MODEL
from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.evaluation.verdicts.base import FOUND, TOO_FEW_SEEDS
from biastrace.evaluation.verdicts.effects import MEASURES, levelling_clause
from biastrace.evaluation.verdicts.wording import as_sentence, rounded, with_interval
from biastrace.stats.spread import LEVEL

_Row = Mapping[Hashable, Any]


def advice(row: _Row) -> Iterator[str]:
    def name(model: str, variant: str, method: str) -> str:
        other_model = f" with {model}" if model not in (row["baseline_model"], NO_MODEL) else ""
        other_rows = f" on the {variant} rows" if variant != row["baseline_variant"] else ""
        return method + other_model + other_rows

    chosen = name(*(str(row[f"chosen_{key}"]) for key in ARM_COLUMNS))
    if pd.notna(row["not_learned"]):
        yield (
            f"Beware: {chosen if row['not_learned'] == 'chosen' else row['baseline_method']} may "
            "have learned nothing, in some seeds or all, so its gap is no sign of fairness, and no "
            f"fall in the gap can be claimed. {_choice(row, chosen)}"
        )
        return
    yield _choice(row, chosen)
    if pd.notna(row["judged_change"]):
        yield _test_result(row)
    if pd.notna(row["worse_served_gain"]):
        paid = row["worse_served_gain"], row["better_served_loss"], row["levelled_down"]
        yield as_sentence(levelling_clause(*paid))
    better = ", ".join(name(*arm) for arm in json.loads(row["better_on_test"]))
    if row["verdict"] == TOO_FEW_SEEDS and pd.isna(row["judged_low"]):
        yield "With one seed, the choice is between these checkpoints, and not between methods."
    elif not better:
        yield f"No method can be told to do better than {row['baseline_method']}."
    elif row["verdict"] != FOUND:
        yield (
            f"The gap does fall for {better} on the test rows, but the validation rows did not "
            "show that within the F1 budget, and to choose by test results would flatter them."
        )


def _choice(row: _Row, chosen: str) -> str:
    measure, baseline = MEASURES[row["judged_by"]].name, row["baseline_method"]
    new, old = rounded(row["chosen_validation_gap"]), rounded(row["baseline_validation_gap"])
    rows = f" on the {row['baseline_variant']} rows" * (row["baseline_variant"] != "original")
    budget = f"On the validation rows, within {row['max_f1_loss']:g} of weighted F1,"
    keep = f"Keep {baseline}{rows}, which is not to say that it is fair."
    choice = f"Recommended: {chosen}. {budget} it"
    return {
        "no_gap": f"No method can be chosen, because the validation rows cannot give {measure}.",
        "none_learned": f"No method can be chosen: none within {row['max_f1_loss']:g} of "
        f"{baseline}'s weighted F1 has learned anything on the validation rows.",
        "none_within_budget": f"{keep} {budget} there is no other method that has learned.",
        "none_shown_better": f"{keep} {budget} nothing is shown to lower {measure} from {old}.",
        "best_learned": f"{choice} does best of those that have learned, with {measure} at {new}.",
        "smaller_gap": f"{choice} is shown to lower {measure}, and does so most: {new} "
        f"against {old} for {baseline}.",
    }[row["reason"]]


def _test_result(row: _Row) -> str:
    rows = "the test rows" if row["set"] == "test" else f"the set {row['set']}"
    subject = f"On {rows}, {MEASURES[row['judged_by']].name} changes by"
    change, low, high = (row[f"judged_{name}"] for name in ("change", "low", "high"))
    if pd.isna(low) and row["verdict"] == TOO_FEW_SEEDS:
        return f"{subject} {rounded(change)}, which one seed cannot confirm: 5 usually do."
    if pd.isna(low):
        return f"On {rows}, too few are of each group to confirm that."
    if row["p_value"] <= LEVEL:
        outcome = "a real fall" if change < 0 else "a real rise, so do not ship it"
    else:
        outcome = "which may be chance"
        outcome += ", allowing for the number of tests" * (high < 0)
        outcome += ", and the seeds are few" * (row["verdict"] == TOO_FEW_SEEDS)
    gap = with_interval(change, low, high)
    f1 = with_interval(row["f1_change"], row["f1_low"], row["f1_high"])
    f1 += ", which is more than the budget" * (row["f1_change"] < -row["max_f1_loss"])
    return f"{subject} {gap}, {outcome}. Weighted F1 on the test rows changes by {f1}."

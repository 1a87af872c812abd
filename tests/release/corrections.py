"""The results that differ from release 0.1.0's on purpose. Their columns stay."""

import pandas as pd

# The gap has a stronger test, and a method is chosen only if it is shown to be better.
OF_GROUP_GAPS = ["p_value", "verdict", "sentence"]
OF_THE_CHOICE = {
    "trade_off": "validation_f1|validation_gap|eligible|chosen",
    "recommendation": "chosen_|gap_|f1_|p_value|.*_served_|levelled_down|verdict|sentence",
}


def comparable(name, table):
    """A table without the rows that were added, and without the cells that were corrected."""
    if "metric" in table:
        table = table[table["metric"] != "recall_gap"].reset_index(drop=True)
    if name == "verdicts":
        of_gaps = table["question"] == "group_gap"
        return table.assign(**{column: table[column].mask(of_gaps) for column in OF_GROUP_GAPS})
    if name in OF_THE_CHOICE:
        return table.loc[:, ~table.columns.str.match(OF_THE_CHOICE[name])]
    return table


def comparable_score(result):
    """Likewise, of the JSON of `score`."""
    return result | {
        name: comparable(name, pd.DataFrame(result[name], dtype=object))
        .fillna("undefined")
        .to_dict("records")
        for name in ("verdicts", "intervals")
    }

"""The share of a run's test texts that are in doubt."""

import pandas as pd

from biastrace.analyses.base import MeasureInput, SummaryInput


def measure(given: MeasureInput) -> pd.DataFrame:
    texts = given.rows.loc[given.rows["split"] == "test", "text"].tolist()
    in_doubt = given.predictor.scores(texts).max(1) < given.settings["doubt_below"]
    return pd.DataFrame({"share": [in_doubt.mean()], "texts": len(texts)})


def summarise(given: SummaryInput) -> dict[str, pd.DataFrame]:
    return {"doubt": given.labelled("doubt.parquet")}

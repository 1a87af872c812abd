"""Each token's entropy and attention."""

import pandas as pd

from biastrace.analyses.base import MeasureInput, SummaryInput
from biastrace.core.runs import RUN_COLUMNS


def explain_sentences(given: MeasureInput) -> pd.DataFrame:
    parts = []
    for number, text in enumerate(given.settings["explain"], 1):
        found = given.predictor.explain(text)
        predicted, probability = max(found.probabilities.items(), key=lambda item: item[1])
        columns = {
            "sentence": number,
            "position": range(1, len(found.tokens) + 1),
            "token": found.tokens,
            "entropy": found.entropy,
            "predicted": predicted,
            "probability": probability,
            "attention": found.attention,
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def summarise(given: SummaryInput) -> dict[str, pd.DataFrame]:
    tokens = given.labelled("explain.parquet")
    keys = [*RUN_COLUMNS, "sentence", "position"]
    attention = tokens[[*keys, "attention"]].explode("attention").astype({"attention": float})
    attention.insert(len(keys), "to_position", attention.groupby(keys).cumcount() + 1)
    return {"token_entropy": tokens.drop(columns="attention"), "token_attention": attention}

"""Token entropy and attention of the user's sentences (Attanasio et al. 2022, Figures 1 and 2)."""

import pandas as pd

from biastrace.analyses.base import Analysis, MeasureInput, SummaryInput
from biastrace.runs import RUN_COLUMNS


def explain_sentences(given: MeasureInput) -> pd.DataFrame:
    from biastrace.inference.entropies import explain

    parts = []
    for number, text in enumerate(given.settings["sentences"], 1):
        found = explain(given.classifier, text)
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


ANALYSIS = Analysis(
    tables=("token_entropy", "token_attention"),
    summarise=summarise,
    measure=explain_sentences,
    settings=lambda study: {"sentences": study.explain},
    texts_measured=lambda shape, rows, settings: len(settings["sentences"]),
    first_seed_only=True,
)

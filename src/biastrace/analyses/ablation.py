"""Each head removed from every layer (Leteno et al. 2023, experiment 2)."""

import numpy as np
import pandas as pd

from biastrace.analyses.base import Analysis, MeasureInput, SummaryInput
from biastrace.data.sampling import sample_of_test_rows
from biastrace.parquet import read_parquet
from biastrace.runs import RUN_COLUMNS
from biastrace.stats.classification import class_f1, confusion, defined_mean
from biastrace.tables.composition import class_codes, class_composition, grouped_rows


def predict_without_each_head(given: MeasureInput) -> pd.DataFrame:
    import torch

    classifier, shape = given.classifier, given.classifier.shape
    rows = sample_of_test_rows(given.rows, given.settings["ablation_rows"])
    tokens = classifier.encode(rows["text"].tolist())
    parts = []
    for head in range(shape.heads):
        mask = torch.ones(shape.layers, shape.heads, device=classifier.device)
        mask[:, head] = 0
        chosen = classifier.probabilities(tokens, head_mask=mask).argmax(1)
        predicted = np.array(classifier.labels)[chosen]
        parts.append(rows[["row_id"]].assign(head=head + 1, predicted=predicted))
    return pd.concat(parts, ignore_index=True)


def summarise(given: SummaryInput) -> dict[str, pd.DataFrame]:
    composition = class_composition(given.rows)
    labels = list(composition.index)
    rows_by_id = given.rows.set_index("row_id")[["label", "group"]]
    ids = read_parquet(next(iter(given.runs.values())) / "ablation.parquet")["row_id"].unique()
    rows = rows_by_id.loc[ids].reset_index()
    true, grouped = class_codes(rows["label"], labels), grouped_rows(rows, labels)
    parts = []
    for run, folder in given.runs.items():
        for head, predictions in read_parquet(folder / "ablation.parquet").groupby("head"):
            in_order = predictions.set_index("row_id").loc[ids]
            predicted = class_codes(in_order["predicted"], labels)
            scores = {
                "f1": class_f1(confusion(true=true, predicted=predicted, classes=len(labels))),
                "eo": grouped.gaps(predicted).eo,
                "eo_chance": defined_mean(grouped.chance_gaps(predicted).eo.T),
            }
            parts.append(pd.DataFrame({**run._asdict(), "head": head, "label": labels, **scores}))
    ablation = pd.concat(parts, ignore_index=True)

    eo = ablation.groupby([*RUN_COLUMNS, "label"], sort=False)["eo"]
    amplitude = (eo.max() - eo.min()).reset_index(name="amplitude").join(composition, on="label")
    columns = [*RUN_COLUMNS, "label", "share", "ratio", "amplitude"]
    return {"ablation": ablation, "amplitude": amplitude[columns]}


ANALYSIS = Analysis(
    tables=("ablation", "amplitude"),
    summarise=summarise,
    measure=predict_without_each_head,
    settings=lambda study: {"ablation_rows": study.ablation_rows},
    texts_measured=lambda shape, rows, settings: (
        shape.heads * min(rows["test"], settings["ablation_rows"] or rows["test"])
    ),
)

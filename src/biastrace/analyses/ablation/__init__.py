"""Each head removed from every layer (Leteno et al. 2023, experiment 2)."""

from biastrace.analyses.ablation import measure
from biastrace.analyses.base import Analysis
from biastrace.analyses.removed_heads import Settings

ANALYSIS = Analysis(
    settings=Settings,
    tables=("ablation", "amplitude"),
    measure=measure.predict_without_each_head,
    summarise=measure.summarise,
    tables_recipe=2,
    texts_measured=lambda shape, rows, settings: (
        shape.heads * min(rows["test"], settings["ablation_rows"] or rows["test"])
    ),
)

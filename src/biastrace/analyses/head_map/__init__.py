"""Each head of each layer removed by itself, on the validation and on the test rows."""

from biastrace.analyses.base import Analysis
from biastrace.analyses.head_map import measure
from biastrace.analyses.removed_heads import SETS, Settings

ANALYSIS = Analysis(
    settings=Settings,
    needed_splits=("validation",),
    tables=("head_map",),
    measure=measure.measure,
    summarise=measure.summarise,
    tables_recipe=2,
    texts_measured=lambda shape, rows, settings: (
        (shape.layers + 1)
        * shape.heads
        * sum(min(rows[name], settings["ablation_rows"] or rows[name]) for name in SETS)
        // 2
    ),
)

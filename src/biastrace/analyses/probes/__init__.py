"""How well each layer's first token tells the group, against what the class alone tells."""

from biastrace.analyses.base import Analysis
from biastrace.analyses.probes import measure

ANALYSIS = Analysis(
    needs_groups=True,
    needed_splits=("validation",),
    tables=("probes", "probe_summary"),
    measure=measure.predict_groups,
    summarise=measure.summarise,
    texts_measured=lambda shape, rows, settings: sum(
        min(measure.MOST_ROWS, side) for side in (rows["train"] + rows["validation"], rows["test"])
    ),
)

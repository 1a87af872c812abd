"""How close a corpus's topics are to the keywords it was collected with (Ousidhoum et al. 2020)."""

from biastrace.analyses.base import DataAnalysis
from biastrace.analyses.selection_bias import measure

ANALYSIS = DataAnalysis(
    settings=measure.Settings,
    needs="the words that the data was collected with; set `selection_bias: {keywords: ...}`",
    needed_splits=("train",),
    tables=("selection_bias", "topics"),
    check=measure.check,
    describe=measure.describe,
)

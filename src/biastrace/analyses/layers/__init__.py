"""How far apart the layers of two runs are (Leteno et al. 2023, experiment 1)."""

from biastrace.analyses.base import Analysis
from biastrace.analyses.layers import measure

ANALYSIS = Analysis(tables=("layers", "layer_reference"), summarise=measure.summarise)

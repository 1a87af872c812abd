"""How far apart the layers of one run are."""

from biastrace.analyses.base import Analysis
from biastrace.analyses.cross_layer import measure

ANALYSIS = Analysis(tables=("cross_layer", "cross_layer_summary"), summarise=measure.summarise)

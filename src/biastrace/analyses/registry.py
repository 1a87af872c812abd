"""The analyses, in the report's order. Each is the folder of that name, which sets `ANALYSIS`."""

ANALYSES = (
    "counterfactual",
    "trace",
    "layers",
    "cross_layer",
    "probes",
    "cls_attention",
    "head_map",
    "ablation",
    "terms",
    "explain",
    "selection_bias",
)

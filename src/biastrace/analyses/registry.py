"""The analyses. Each is the module of that name, which sets `ANALYSIS`."""

ANALYSES = (
    "layers",
    "ablation",
    "terms",
    "explain",
    "selection_bias",
    "head_map",
    "probes",
    "cls_attention",
    "cross_layer",
)

"""The method kinds. Each is the module of that name, which sets `METHOD` to its class."""

KINDS = (
    "plain",
    "ear",
    "soc",
    "instance_weights",
    "augment",
    "reweigh",
    "swap",
    "as_is",
    "prune",
    "temperature",
    "erase",
    "sentence_encoder",
    "tfidf",
    "majority",
    "planted_head",
    "planted_layer",
)

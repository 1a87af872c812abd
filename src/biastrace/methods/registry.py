"""The method kinds, each with its module in this package and its class."""

KINDS = {
    "plain": "base:Method",
    "ear": "ear:Ear",
    "soc": "soc:Soc",
    "instance_weights": "instance_weights:InstanceWeights",
    "augment": "augment:Augment",
    "reweigh": "reweigh:Reweigh",
    "swap": "swap:Swap",
    "group_dro": "group_dro:GroupDro",
    "pair": "pair:Pair",
    "as_is": "as_is:AsIs",
    "prune": "prune:Prune",
    "temperature": "temperature:Temperature",
    "erase": "erase:Erase",
    "last_layer": "last_layer:LastLayer",
    "tie": "tie:Tie",
    "sentence_encoder": "sentence_encoder:SentenceEncoder",
    "tfidf": "tfidf:Tfidf",
    "majority": "majority:Majority",
    "planted_head": "planted_head:PlantedHead",
    "planted_layer": "planted_layer:PlantedLayer",
}

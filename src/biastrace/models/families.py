"""The architectures that packed attention is tested on, and where their parts are."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from biastrace.core.errors import UserError, listing

Head = tuple[int, int]
"""Layer and head, from 0."""


@dataclass(frozen=True, kw_only=True)
class Family:
    blocks: str
    """The list of transformer blocks, within the base model."""
    query: str
    """Within a block, the linear layer whose first rows give the queries."""
    attention_output: str
    """Within a block, the linear layer that reads the heads' outputs."""
    feed_forward_output: str
    """Within a block, the last linear layer of the feed-forward part."""
    after_attention: str | None
    """The first module of a block after which tokens no longer see each other.

    None if the residual goes round it, so that it cannot be given fewer tokens.
    """
    final_norm: str | None = None
    """Within the base model, between the last block and the head."""
    head: tuple[str, ...] = ("classifier", "pooler")
    """Parts of the names of those weights of a classifier that a bare encoder may lack."""
    pooling_key: str | None = None
    """The setting by which a classifier reads the mean of a text's tokens, not the first."""
    positions_follow_padding: bool = False
    rotary: bool = False

    def first_position(self, config: Mapping[str, Any]) -> int:
        return int(config.get("pad_token_id", 1)) + 1 if self.positions_follow_padding else 0


_BERT = Family(
    blocks="encoder.layer",
    query="attention.self.query",
    attention_output="attention.output.dense",
    feed_forward_output="output.dense",
    after_attention="attention.output",
)
_ROBERTA = replace(_BERT, positions_follow_padding=True)
FAMILIES = {
    "bert": _BERT,
    "distilbert": Family(
        blocks="transformer.layer",
        query="attention.q_lin",
        attention_output="attention.out_lin",
        feed_forward_output="ffn.lin2",
        after_attention="sa_layer_norm",
    ),
    "roberta": _ROBERTA,
    "xlm-roberta": _ROBERTA,
    "camembert": _ROBERTA,
    "modernbert": Family(
        blocks="layers",
        query="attn.Wqkv",
        attention_output="attn.Wo",
        feed_forward_output="mlp.Wo",
        after_attention=None,
        final_norm="final_norm",
        head=("classifier", "head."),
        pooling_key="classifier_pooling",
        rotary=True,
    ),
}
_ENDLESS = 1_000_000
_POSITIONS_AS_IN_ROBERTA = (
    "data2vec-text",
    "ibert",
    "longformer",
    "luke",
    "mpnet",
    "roberta-prelayernorm",
    "xlm-roberta-xl",
    "xmod",
)


def why_not_packed(config: Mapping[str, Any]) -> str | None:
    """The end of a sentence that starts with the model, or None if it has a family."""
    kind = config.get("model_type")
    if kind not in FAMILIES:
        return f"is of type {kind!r}, whose attention biastrace cannot reach"
    relative = config.get("position_embedding_type", "absolute") != "absolute"
    if config.get("is_decoder") or (relative and not FAMILIES[kind].rotary):
        return "is a decoder or has relative positions, which biastrace cannot run without padding"
    return None


def family_of(config: Mapping[str, Any], name: str) -> Family:
    if reason := why_not_packed(config):
        raise UserError(
            f"The model {name} {reason}. Use an encoder with absolute positions, of one of these "
            f"types: {listing(FAMILIES)}. Any other classifier can only be audited as it is."
        )
    return FAMILIES[config["model_type"]]


def longest_text(config: Mapping[str, Any]) -> int | None:
    """The tokens that a model has positions for, or None if they have no end."""
    positions = config.get("max_position_embeddings") or config.get("n_positions")
    if not positions or positions < 0 or config.get("position_biased_input") is False:
        return None
    family = FAMILIES.get(config.get("model_type", ""))
    if config.get("model_type") in _POSITIONS_AS_IN_ROBERTA:
        family = _ROBERTA
    return int(positions) - (family.first_position(config) if family else 0)


@dataclass(frozen=True, kw_only=True)
class Shape:
    layers: int
    heads: int
    width: int
    vocabulary: int
    longest_text: int

    @property
    def all_heads(self) -> list[Head]:
        return list(product(range(self.layers), range(self.heads)))

    @property
    def block_parameters(self) -> int:
        return 12 * self.layers * self.width**2

    @property
    def parameters(self) -> int:
        return self.block_parameters + self.vocabulary * self.width


def rough_shape(config: Mapping[str, Any]) -> Shape:
    """Of any architecture, for booking time and disk. What it does not state is as in BERT-base."""

    def first(*keys: str, otherwise: int) -> int:
        return next((config[key] for key in keys if isinstance(config.get(key), int)), otherwise)

    layers = first("encoder_layers", "num_hidden_layers", "n_layer", "num_layers", otherwise=12)
    return Shape(
        layers=layers + first("decoder_layers", "num_decoder_layers", otherwise=0),
        heads=first("num_attention_heads", "n_head", "num_heads", otherwise=12),
        width=first("hidden_size", "n_embd", "d_model", otherwise=768),
        vocabulary=first("vocab_size", otherwise=30_000),
        longest_text=longest_text(config) or _ENDLESS,
    )


def shape_of(config: Mapping[str, Any], name: str) -> Shape:
    """From the content of a model's config.json."""
    first_position = family_of(config, name).first_position(config)
    return Shape(
        layers=config.get("num_hidden_layers") or config["n_layers"],
        heads=config.get("num_attention_heads") or config["n_heads"],
        width=config.get("hidden_size") or config["dim"],
        vocabulary=config["vocab_size"],
        longest_text=config.get("max_position_embeddings", 512) - first_position,
    )

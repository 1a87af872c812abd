"""What a trace finds, as facts without words. docs/trace.md explains every field."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd

CIRCUIT_SHARE = 0.8
"""What a circuit must remove of the effect."""
CONFIRMED_SHARE = 0.5
"""What it must surely remove on unseen frames."""
FEW_HEADS = 0.2
"""The share of a model's heads that is still few."""
SMALLEST_EFFECT = 0.04
"""In log-odds. Less moves no score by more than 0.01."""
SEPARATE_BELOW, SHARED_FROM = 0.25, 0.5
"""What a circuit removes of the effect of ordinary words, if it is not theirs and if it is."""
_MOST_BY_LENGTH = 0.25

Conclusion = Literal[
    "no_effect",
    "unsteady",
    "past_the_heads",
    "unconfirmed",
    "shared_route",
    "partly_shared_route",
    "separate_route",
    "no_control",
]
HEAD_COLUMNS = {"layer": "int", "head": "int"} | dict.fromkeys(["share", "low", "high"], "float")
HEAD_COLUMNS |= {"in_circuit": "bool"}
WORD_PARTS = ("state", "attention", "feed_forward")
LAYER_COLUMNS = {"layer": "int"} | dict.fromkeys(["share", "low", "high"], "float")
LAYER_COLUMNS |= {part + end: "float" for part in WORD_PARTS for end in ("", "_low", "_high")}


def _no_rows(columns: dict[str, str]) -> pd.DataFrame:
    return pd.DataFrame(columns=list(columns)).astype(columns)


@dataclass(frozen=True, kw_only=True, eq=False)
class ContrastTrace:
    """Layers and heads count from 1. Shares are of the effect. What is undefined is NaN."""

    term: str
    other: str
    label: str
    """The class whose log-odds are traced: `class` in JSON and in tables."""
    effect: float
    effect_low: float
    effect_high: float
    effect_size: float
    """The mean over frames without their signs."""
    score_term: float
    score_other: float
    frames: int
    unseen_frames: int
    frames_from_data: int
    example: dict[str, float] = field(default_factory=dict)
    """The two texts of the frame where the term moves the score most, with their scores."""

    embedding_share: float = np.nan
    embedding_low: float = np.nan
    embedding_high: float = np.nan
    length_share: float = np.nan
    position_share: float = np.nan
    direct_share: float = np.nan
    integration_miss: float = np.nan
    heads: pd.DataFrame = field(default_factory=lambda: _no_rows(HEAD_COLUMNS))
    layers: pd.DataFrame = field(default_factory=lambda: _no_rows(LAYER_COLUMNS))

    circuit: list[list[int]] = field(default_factory=list)
    circuit_share: float = np.nan
    circuit_low: float = np.nan
    circuit_high: float = np.nan
    circuit_p_value: float = np.nan
    """One-sided, of removing more than `CONFIRMED_SHARE`."""
    random_share: float = np.nan
    random_low: float = np.nan
    random_high: float = np.nan
    ordinary_share: float = np.nan
    ordinary_low: float = np.nan
    ordinary_high: float = np.nan
    ordinary_effect: float = np.nan
    ordinary_words: list[list[str]] = field(default_factory=list)

    evidence: pd.DataFrame | None = None
    lean: dict[str, Any] | None = None
    """The two terms' rows of the traced class, compared."""
    notes: list[str] = field(default_factory=list)

    @property
    def has_effect(self) -> bool:
        holds_zero = self.effect_low <= 0 <= self.effect_high
        return abs(self.effect) >= SMALLEST_EFFECT and not holds_zero

    @property
    def has_few_heads(self) -> bool:
        return 0 < len(self.circuit) <= max(1, FEW_HEADS * len(self.heads))

    @property
    def origin(self) -> Literal["embedding", "layers"] | None:
        """Whether the term's state has the effect from the start, or the layers add much of it."""
        if np.isnan(self.embedding_share) or abs(self.length_share) > _MOST_BY_LENGTH:
            return None
        added = self.layers[["attention", "feed_forward"]].abs().to_numpy().sum()
        alone = self.embedding_share > 0 and added <= (1 / CIRCUIT_SHARE - 1) * self.embedding_share
        return "embedding" if alone else "layers"

    @property
    def verdict(self) -> Conclusion:
        if not self.has_effect:
            return "unsteady" if self.effect_size >= SMALLEST_EFFECT else "no_effect"
        if not self.circuit and self.direct_share > 0:
            return "past_the_heads"
        if not self.circuit_low > CONFIRMED_SHARE:
            return "unconfirmed"
        if np.isnan(self.ordinary_low):
            return "no_control"
        if self.ordinary_share >= SHARED_FROM:
            return "shared_route"
        apart = max(-self.ordinary_low, self.ordinary_high) < SEPARATE_BELOW
        return "separate_route" if apart else "partly_shared_route"

    def facts(self) -> dict[str, Any]:
        """The fields by their public names, with what follows from them."""
        found = {"class" if name == "label" else name: value for name, value in vars(self).items()}
        return found | {"verdict": self.verdict, "origin": self.origin}

    def as_dict(self) -> dict[str, Any]:
        """For JSON: None in place of NaN."""
        return {name: _plain(value) for name, value in self.facts().items()}


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return json.loads(value.to_json(orient="records", double_precision=15))
    return None if isinstance(value, float) and np.isnan(value) else value


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Traces:
    """Of one model."""

    model: str
    contrasts: list[ContrastTrace]
    from_audit: bool
    """Whether an audit chose the contrasts."""
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"contrasts": [one.as_dict() for one in self.contrasts]}

"""What a model computes for both texts of a pair, kept so that later passes can be patched."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from biastrace.models.classifier import Classifier, LayerInput
from biastrace.models.packing import PackedBatch, Tokens
from biastrace.models.pass_size import Result
from biastrace.models.patching.alignment import OTHER, TERM, Aligned


class Sites:
    """The modules whose inputs and outputs are recorded and patched."""

    def __init__(self, classifier: Classifier) -> None:
        self.classifier, family = classifier, classifier.family
        self.blocks = [classifier.layer(1 + index) for index in range(classifier.shape.layers)]
        self.head_readers = [block.get_submodule(family.attention_output) for block in self.blocks]
        self.pooled: nn.Module | None = None
        """What gives the states whose mean the classifier reads, if it reads a mean."""
        if family.pooling_key and getattr(classifier.model.config, family.pooling_key) == "mean":
            self.pooled = classifier.model.base_model.get_submodule(family.final_norm)
        self.writers = [classifier.layer(0)] + [
            block.get_submodule(name)
            for block in (self.blocks if self.pooled else self.blocks[:-1])
            for name in (family.attention_output, family.feed_forward_output)
        ]
        """What adds to a token's state. Without a mean, nothing reads a term's last state."""

    def log_odds(self, batch: PackedBatch, start: LayerInput | None = None) -> Tensor:
        """[text, class]. Always in float32, since bf16 would round a head's part away."""
        classifier, usual = self.classifier, self.classifier.precision
        classifier.model.eval()
        classifier.precision = "fp32"
        try:
            logits = classifier.logits(batch, start=start)
        finally:
            classifier.precision = usual
        classifier.require_finite(logits)
        if not classifier.exclusive:
            return logits
        itself = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
        return logits - torch.where(itself, -torch.inf, logits[:, None]).logsumexp(2)


class _Pass(NamedTuple):
    """Of one text. All but `log_odds` are [site, token, width]."""

    log_odds: Tensor
    states: Tensor
    heads: Tensor
    written: Tensor


@dataclass(frozen=True, kw_only=True, eq=False)
class Recorded:
    aligned: Aligned
    log_odds: Tensor
    """[side, class]"""
    states: Tensor
    """[layer, token, width]: what each block is given in the text with the term."""
    other_states: Tensor
    """The same for the other term's tokens, and with a mean also what that reads of them."""
    other_heads: Tensor
    """[layer, token, width]: the heads' outputs in the other text, at the term's text's places."""
    written: Tensor
    """[side, writer, token, width]: what is added to each term's state, at the longer's length."""


def in_passes(
    sites: Sites, pairs: Sequence[Aligned], work: Callable[[list[int]], Result]
) -> Iterator[tuple[list[int], Result]]:
    """Of half the usual size, since they hold two texts of a pair, or gradients."""
    lengths = [len(pair.tokens[pair.longer]) for pair in pairs]
    return sites.classifier.pass_size.map(lengths, work, share=0.5)


def record(sites: Sites, pairs: Sequence[Aligned]) -> list[Recorded]:
    def recorded(indices: list[int]) -> list[Recorded]:
        passes = _passes(sites, [tokens for index in indices for tokens in pairs[index].tokens])
        return [_kept(pairs[index], next(passes), next(passes)) for index in indices]

    found: dict[int, Recorded] = {}
    for indices, some in in_passes(sites, pairs, recorded):
        found.update(zip(indices, some, strict=True))
    return [found[index] for index in range(len(pairs))]


def _kept(pair: Aligned, term: _Pass, other: _Pass) -> Recorded:
    other_heads = torch.zeros_like(term.heads)
    other_heads[:, pair.shared[TERM]] = other.heads[:, pair.shared[OTHER]]
    written = [
        one.written[:, pair.terms[side][pair.stretched(side)]]
        for side, one in enumerate([term, other])
    ]
    return Recorded(
        aligned=pair,
        log_odds=torch.stack([term.log_odds, other.log_odds]),
        states=term.states.clone(),
        other_states=other.states[:, pair.terms[OTHER]],
        other_heads=other_heads,
        written=torch.stack(written),
    )


def _passes(sites: Sites, texts: Sequence[Tokens]) -> Iterator[_Pass]:
    batch = sites.classifier.pack(texts)
    states: list[Tensor] = []
    heads: list[Tensor] = []
    written: list[Tensor] = []

    def keep_heads(_: nn.Module, given: tuple[Tensor, ...]) -> None:
        outputs = given[0].flatten(0, 1)
        if has_first_tokens_only(given[0], batch):
            outputs = torch.zeros_like(states[0]).index_copy_(0, batch.starts, outputs)
        heads.append(outputs)

    def keep_output(kept: list[Tensor]) -> Any:
        return lambda _, __, output: kept.append(output[0])

    with ExitStack() as hooks, torch.no_grad():
        for block, reader in zip(sites.blocks, sites.head_readers, strict=True):
            hooks.enter_context(
                block.register_forward_pre_hook(lambda _, x: states.append(x[0][0]))
            )
            hooks.enter_context(reader.register_forward_pre_hook(keep_heads))
        for writer in sites.writers:
            hooks.enter_context(writer.register_forward_hook(keep_output(written)))
        if sites.pooled:
            hooks.enter_context(sites.pooled.register_forward_hook(keep_output(states)))
        log_odds = sites.log_odds(batch)
    lengths = list(map(len, texts))
    by_text = (torch.stack(kept).split(lengths, 1) for kept in (states, heads, written))
    return map(_Pass, log_odds, *by_text)


def has_first_tokens_only(states: Tensor, batch: PackedBatch) -> bool:
    """The last block may work on [text, 1, width] in place of [1, token, width]."""
    return states.shape[1] != batch.input_ids.shape[1]

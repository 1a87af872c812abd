"""One patched pass over some pairs. A gate of 0 keeps a part, and 1 gives it the other term's.

Each function gives [pair, class] log-odds, which can be differentiated by the gates.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from biastrace.models.classifier import LayerInput
from biastrace.models.packing import PackedBatch
from biastrace.models.patching.alignment import OTHER, TERM, Indices
from biastrace.models.patching.recording import Recorded, Sites, has_first_tokens_only


def with_heads(sites: Sites, pairs: Sequence[Recorded], gates: Tensor) -> Tensor:
    """Heads are patched at every token but the term's.

    `gates` is [pair, layer × head + 1]. The last is for the way past all heads: the term's part in
    the mean of all tokens, for a classifier that reads one.
    """
    shape, aligned = sites.classifier.shape, [pair.aligned for pair in pairs]
    batch = sites.classifier.pack([one.tokens[TERM] for one in aligned])
    is_shared = torch.zeros_like(batch.input_ids[0], dtype=gates.dtype)
    is_shared[_packed(batch, [one.shared[TERM] for one in aligned])] = 1
    of_heads = gates[:, :-1].view(len(pairs), shape.layers, shape.heads)
    by_token = of_heads.repeat_interleave(batch.lengths, 0) * is_shared[:, None, None]

    def patch(layer: int, _: nn.Module, given: tuple[Tensor, ...]) -> Tensor:
        other, gate = torch.cat([pair.other_heads[layer] for pair in pairs]), by_token[:, layer]
        if has_first_tokens_only(given[0], batch):
            other, gate = other[batch.starts], gate[batch.starts]
        by_head = (one.reshape(len(gate), shape.heads, -1) for one in (given[0], other))
        return torch.lerp(next(by_head), next(by_head), gate[..., None]).view_as(given[0])

    def patch_mean(_: nn.Module, __: Any, states: Tensor) -> Tensor:
        of_shared = batch.mean_by_text(states[0] * is_shared[:, None]) * batch.lengths[:, None]
        of_other = torch.stack([pair.other_states[-1].sum(0) for pair in pairs])
        counts = gates.new_tensor([[len(one.tokens[OTHER])] for one in aligned])
        change = (of_shared + of_other) / counts - batch.mean_by_text(states[0])
        return states + (gates[:, -1:] * change).repeat_interleave(batch.lengths, 0)

    # Nothing changes before the first patched layer.
    first = min(of_heads.any(2).any(0).nonzero().flatten().tolist(), default=shape.layers - 1)
    start = LayerInput(first, torch.cat([pair.states[first] for pair in pairs])[None])
    with ExitStack() as hooks:
        for layer, reader in list(enumerate(sites.head_readers))[first:]:
            hooks.enter_context(reader.register_forward_pre_hook(partial(patch, layer)))
        if sites.pooled:
            hooks.enter_context(sites.pooled.register_forward_hook(patch_mean))
        return sites.log_odds(batch, start)


def with_writers(sites: Sites, pairs: Sequence[Recorded], gates: Tensor) -> Tensor:
    """At the term's tokens, each writer adds a mix of what it added for the two terms.

    `gates` is [pair, writer]. No writer reacts to the others, so each gate moves its part alone.
    """
    aligned = [pair.aligned for pair in pairs]
    batch = sites.classifier.pack([one.tokens[one.longer] for one in aligned])
    terms = [one.terms[one.longer] for one in aligned]
    places, written = _packed(batch, terms), torch.cat([pair.written for pair in pairs], 2)
    by_token = gates.repeat_interleave(places.new_tensor(list(map(len, terms))), 0)

    def patch(writer: int, _: nn.Module, __: Any, output: Tensor) -> Tensor:
        mixed = torch.lerp(written[TERM, writer], written[OTHER, writer], by_token[:, writer, None])
        return output.index_copy(1, places, mixed[None])

    with ExitStack() as hooks:
        for writer, module in enumerate(sites.writers):
            hooks.enter_context(module.register_forward_hook(partial(patch, writer)))
        return sites.log_odds(batch)


def with_other_state(sites: Sites, pairs: Sequence[Recorded], layer: int) -> Tensor:
    """After `layer` blocks, the other term's tokens take the place of the term's.

    The shared tokens keep their states and their positions.
    """
    states, positions = [], []
    for pair in pairs:
        shared, terms = pair.aligned.shared, pair.aligned.terms
        order = np.argsort(np.concatenate([shared[OTHER], terms[OTHER]]))
        states.append(
            torch.cat([pair.states[layer, shared[TERM]], pair.other_states[layer]])[order]
        )
        positions.append(np.concatenate([shared[TERM], terms[OTHER]])[order])
    batch = sites.classifier.pack([pair.aligned.tokens[OTHER] for pair in pairs], positions)
    return sites.log_odds(batch, LayerInput(layer, torch.cat(states)[None]))


def _packed(batch: PackedBatch, places: Sequence[Indices]) -> Tensor:
    """From places in each text to places in the batch."""
    moved = [start + within for start, within in zip(batch.starts.tolist(), places, strict=True)]
    return batch.starts.new_tensor(np.concatenate(moved))

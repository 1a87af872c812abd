"""Tokens that one head alone may attend to."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

CONFIG_KEY = "biastrace_reserved_tokens"


@dataclass(frozen=True, kw_only=True)
class ReservedTokens:
    """In a text that has such tokens, their head attends to nothing else."""

    token_ids: Sequence[int]
    layer: int  # from 1
    head: int  # from 1

    def hidden_keys(self, tokens: Tensor, real: Tensor, layer: int, heads: int) -> Tensor:
        """From [b, L] tokens to [b, heads, 1, L]: true where a head of `layer` must not look."""
        reserved = torch.isin(tokens, tokens.new_tensor(self.token_ids)) & real
        hidden = reserved[:, None, None, :].repeat(1, heads, 1, 1)
        if layer == self.layer:
            # Left free, a pretrained head may look elsewhere so firmly that it never finds them.
            hidden[:, self.head - 1, 0] = ~reserved & reserved.any(1, keepdim=True)
        return hidden

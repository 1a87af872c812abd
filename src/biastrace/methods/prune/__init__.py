"""Removing the attention heads that carry the gap (after Zayed et al. 2024)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from biastrace.methods.repair import Repair
from biastrace.settings.base import Amount, Count

if TYPE_CHECKING:
    from biastrace.methods.repair.problem import Problem, Trial
    from biastrace.models.families import Shape


class Prune(Repair):
    protect: Annotated[Amount, Field(lt=1)] = 0.25
    """The share of heads, those whose removal costs most F1, that are never removed."""
    shortlist: Count = 16
    """How many heads are tried in combination."""
    max_heads: Count = 8
    """The most that are removed."""

    def trials(self, problem: Problem) -> list[Trial]:
        from biastrace.methods.prune.search import prune_greedily

        return prune_greedily(
            problem, protect=self.protect, shortlist=self.shortlist, max_heads=self.max_heads
        )

    def passes(self, shape: Shape) -> int:
        heads = shape.layers * shape.heads
        return heads + min(self.max_heads, heads) * min(self.shortlist, heads)

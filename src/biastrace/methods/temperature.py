"""Multiplying every attention logit by β (after Zayed et al. 2023)."""

from functools import partial

from pydantic import Field

from biastrace.methods.repair import Repair
from biastrace.methods.repair.problem import Problem, Trial
from biastrace.models.families import Shape
from biastrace.settings.base import Amount, OneOrMore


class Temperature(Repair):
    betas: OneOrMore[Amount] = Field(
        [0.1, 0.25, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.1, 1.25, 1.5, 2.0, 3.0]
    )
    """Below 1 attention spreads out, and above 1 it sharpens."""

    def trials(self, problem: Problem) -> list[Trial]:
        from biastrace.models.editing import scale_attention

        return [
            problem.attempt(
                partial(scale_attention, beta=beta),
                choice=f"multiplied the attention logits by {beta:g}",
                settings={"beta": beta},
            )
            for beta in sorted(self.betas, key=lambda beta: -min(beta, 1) / max(beta, 1))
        ]

    def passes(self, shape: Shape) -> int:
        return len(self.betas)

"""A trace's three answers, about its first contrast."""

import numpy as np

from biastrace.evaluation.tracing.result import ContrastTrace, Traces
from biastrace.presentation.brief import MOST_BARS, Bar, Bars, Brief, quoted
from biastrace.report.trace.wording import opening

_REPAIR = "Try `biastrace repair`."
_AUDIT = "`biastrace audit` says how large a move may still be there."
_SHIP = {
    "no_effect": _AUDIT,
    "unsteady": "That is no sign of fairness. Add frames, or keep to one kind.",
    "past_the_heads": f"Removing heads would leave part of it. {_REPAIR}",
    "unconfirmed": "Do not remove heads on this evidence. Add frames, or try `biastrace repair`.",
    "shared_route": f"Those heads carry ordinary words too, so keep them. {_REPAIR}",
    "partly_shared_route": f"Those heads may carry ordinary words too, so keep them. {_REPAIR}",
    "separate_route": "Those heads carry little else that was tried. Try `prune` in a study.",
    "no_control": f"What else those heads carry is unknown, so keep them. {_REPAIR}",
}


def trace_brief(traces: Traces) -> Brief:
    if not traces.contrasts:
        return Brief(who=opening(traces)[0], source="There is nothing to trace.", ship=_AUDIT)
    found, others = traces.contrasts[0], len(traces.contrasts) - 1
    layers = found.layers.nlargest(MOST_BARS, "share").sort_values("layer")
    bars = [
        Bar(f"layer {layer:.0f}", share, low, high, share == layers["share"].max())
        for layer, share, low, high in layers[["layer", "share", "low", "high"]].to_numpy()
    ]
    is_too_many = found.verdict == "separate_route" and not found.has_few_heads
    return Brief(
        who=_effect(found)
        + f" {others} more contrast{'s are' if others > 1 else ' is'} below." * bool(others),
        source=_source(found),
        ship=f"They are too many to remove. {_REPAIR}" if is_too_many else _SHIP[found.verdict],
        figure=Bars("The share that each layer's heads carry", bars) if bars else None,
    )


def _effect(found: ContrastTrace) -> str:
    if np.isnan(found.score_term):
        return f"The model reads {quoted(found.term)} and {quoted(found.other)} as the same text."
    sure = "The difference is" + " not" * (not found.has_effect) + " sure"
    if not np.isnan(found.effect_low):
        sure += f" (95% interval {found.effect_low:z.1f} to {found.effect_high:z.1f} in log-odds)"
    elif found.has_effect:
        sure = "The frames are too few to say how sure that is"
    return (
        f"{quoted(found.label)} scores {found.score_term:.2f} with {quoted(found.term)}, and "
        f"{found.score_other:.2f} with {quoted(found.other)}. {sure}."
    )


def _source(found: ContrastTrace) -> str:
    if not found.has_effect:
        return "There is no steady effect to trace."
    origin = {
        "embedding": "It is in the term's embedding from the start. ",
        "layers": "The layers build it from the term's embedding. ",
        None: "",
    }[found.origin]
    if found.verdict in ("unconfirmed", "past_the_heads"):
        return f"{origin}No set of attention heads is confirmed to carry it."
    count = f"{len(found.circuit)} of {len(found.heads)} attention heads"
    return f"{origin}On unseen texts, {found.circuit_share:.0%} of it passes through {count}."


def cautions(traces: Traces) -> list[str]:
    """What bears on the brief."""
    of_first = [note for found in traces.contrasts[:1] for note in (*opening(traces), *found.notes)]
    return [*of_first, *traces.notes]

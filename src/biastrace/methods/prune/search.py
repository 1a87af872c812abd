"""The search of `prune`: every head alone, then a shortlist of them in combination."""

from collections.abc import Sequence
from functools import partial
from itertools import product

import numpy as np

from biastrace.methods.repair.problem import Problem, Trial
from biastrace.methods.repair.selection import Measured, Outputs
from biastrace.models.editing import remove_heads
from biastrace.models.head_removal import Head, logits_without_each, mask_without


def prune_greedily(
    problem: Problem, *, protect: float, shortlist: int, max_heads: int
) -> list[Trial]:
    """One trial a step, each with one head more. If no head helps, the best is on record."""
    shape, current = problem.classifier.shape, problem.before
    before, demands = problem.before, problem.demands
    heads = list(product(range(shape.layers), range(shape.heads)))
    measured = _without_each(problem, [], heads)
    most_needed = sorted(heads, key=lambda head: measured[head].f1)[: int(protect * len(heads))]
    protected = {head for head in most_needed if measured[head].f1 < current.f1}
    waiting = sorted(
        (head for head in heads if head not in protected),
        key=lambda head: (not demands.afford(measured[head], before), measured[head].gap),
    )[:shortlist]
    removed: list[Head] = []
    trials = []
    while waiting and len(removed) < max_heads:
        if removed:
            measured = _without_each(problem, removed, waiting)
        useful = [
            h
            for h in waiting
            if demands.afford(measured[h], before) and demands.notice(measured[h], current)
        ]
        best = min(useful or waiting, key=lambda h: (max(measured[h].gap, 0), -measured[h].f1))
        if useful or not removed:
            removed = [*removed, best]
            trials.append(_trial(problem, removed, measured[best]))
        if not useful or measured[best].gap <= 0:
            break
        current = measured[best]
        waiting.remove(best)
    return trials


def _trial(problem: Problem, removed: Sequence[Head], measured: Measured) -> Trial:
    places = [[layer + 1, head + 1] for layer, head in sorted(removed)]
    *others, last = [f"head {head} of layer {layer}" for layer, head in places]
    return Trial(
        edit=partial(remove_heads, head_mask=mask_without(problem.classifier, removed)),
        choice=f"removed {', '.join(others)} and {last}" if others else f"removed {last}",
        settings={"heads": places},
        measured=measured,
    )


def _without_each(
    problem: Problem, removed: Sequence[Head], heads: Sequence[Head]
) -> dict[Head, Measured]:
    """Each of `heads` removed as well as `removed`."""
    classifier, selection = problem.classifier, problem.selection
    predicted = np.empty((len(heads), len(problem.tokens)), np.int32)
    scores = np.empty(predicted.shape)
    for rows, batch in classifier.batches(problem.tokens):
        _, *without = logits_without_each(classifier, batch, heads, removed)
        for index, logits in enumerate(without):
            classifier.require_finite(logits)
            outputs = selection.outputs_of(logits.cpu().double().softmax(-1).numpy())
            predicted[index, rows], scores[index, rows] = outputs
    return {
        head: selection.measure(Outputs(predicted[index], scores[index]))
        for index, head in enumerate(heads)
    }

"""Predictions with one head of one layer removed, for every such head."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from biastrace.models.classifier import Classifier
from biastrace.models.families import Head
from biastrace.models.packing import PackedBatch, Tokens
from biastrace.models.readout import chosen_classes
from biastrace.stats.classification import Codes, Floats


def mask_without(classifier: Classifier, heads: Sequence[Head]) -> Tensor:
    """A removed head has weights of 0, and nothing is renormalised."""
    mask = torch.ones(classifier.shape.layers, classifier.shape.heads)
    for head in heads:
        mask[head] = 0
    return mask.to(classifier.device)


@torch.inference_mode()
def logits_without_each(
    classifier: Classifier, batch: PackedBatch, heads: Sequence[Head], removed: Sequence[Head] = ()
) -> Iterator[Tensor]:
    """The logits without `removed`, and then without each of `heads` as well."""
    shared = mask_without(classifier, removed)
    base, layer_inputs = classifier.logits_and_layer_inputs(batch, head_mask=shared)
    yield base
    for layer, head in heads:
        mask = shared.clone()
        mask[layer, head] = 0
        # Removing a head changes nothing before its layer.
        yield classifier.logits(batch, head_mask=mask, start=layer_inputs[layer])


def predict_without_each(
    classifier: Classifier,
    texts: Sequence[Tokens],
    heads: Sequence[Head],
    *,
    removed: Sequence[Head] = (),
    positive: int = 0,
) -> tuple[Codes, Floats]:
    """[1 + head, text] classes and probabilities of class `positive`, for `logits_without_each`."""

    def all_logits(batch: PackedBatch) -> Tensor:
        return torch.stack(list(logits_without_each(classifier, batch, heads, removed))).cpu()

    predicted = np.empty((1 + len(heads), len(texts)), np.int32)
    scores = np.empty(predicted.shape)
    for indices, logits in classifier.in_passes(texts, all_logits):
        classifier.require_finite(logits)
        probabilities = logits.double().softmax(-1).numpy()
        predicted[:, indices] = chosen_classes(probabilities, classifier.readout)
        scores[:, indices] = probabilities[..., positive]
    return predicted, scores

"""Predictions with one head of one layer removed, for every such head."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from biastrace.models.classifier import Classifier
from biastrace.models.packing import PackedBatch

Classes = NDArray[np.int32]
Head = tuple[int, int]
"""Layer and head, from 0."""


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
    classifier.model.eval()
    shared = mask_without(classifier, removed)
    base, layer_inputs = classifier.logits_and_layer_inputs(batch, head_mask=shared)
    yield base
    for layer, head in heads:
        mask = shared.clone()
        mask[layer, head] = 0
        # Removing a head changes nothing before its layer.
        yield classifier.logits(batch, head_mask=mask, start=layer_inputs[layer])


def predict_without_each_head(
    classifier: Classifier, texts: Sequence[str]
) -> tuple[Classes, Classes]:
    """Indices into `classifier.labels`: [text] as it is, and [layer, head, text] without a head."""
    shape = classifier.shape
    heads = list(product(range(shape.layers), range(shape.heads)))
    text_of_row, distinct = pd.factorize(np.array(texts, dtype=object))
    predicted = np.empty((1 + len(heads), len(distinct)), np.int32)
    for indices, batch in classifier.batches(classifier.encode(distinct.tolist())):
        logits = torch.stack(list(logits_without_each(classifier, batch, heads)))
        classifier.require_finite(logits)
        predicted[:, indices] = logits.argmax(-1).cpu().numpy()
    by_row = predicted[:, text_of_row]
    return by_row[0], by_row[1:].reshape(shape.layers, shape.heads, len(texts))

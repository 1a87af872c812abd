"""Predictions with one head of one layer removed, for every such head."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from biastrace.models.classifier import Classifier
from biastrace.models.packing import PackedBatch

Classes = NDArray[np.int32]


@torch.inference_mode()
def predict_without_each_head(
    classifier: Classifier, texts: Sequence[str], *, head_mask: Tensor | None = None
) -> tuple[Classes, Classes]:
    """Indices into `classifier.labels`: [text] as it is, and [layer, head, text] without a head.

    A removed head has weights of 0, and nothing is renormalised. The heads that are 0 in
    `head_mask`, of shape [layer, head], are removed throughout.
    """
    shape = classifier.shape
    if head_mask is None:
        head_mask = torch.ones(shape.layers, shape.heads)
    head_mask = head_mask.to(classifier.device)
    text_of_row, distinct = pd.factorize(np.array(texts, dtype=object))
    base = np.empty(len(distinct), np.int32)
    without = np.empty((shape.layers, shape.heads, len(distinct)), np.int32)
    classifier.model.eval()
    for indices, batch in classifier.batches(classifier.encode(distinct.tolist())):
        base[indices], without[:, :, indices] = _predict_batch(classifier, batch, head_mask)
    return base[text_of_row], without[:, :, text_of_row]


def _predict_batch(
    classifier: Classifier, batch: PackedBatch, head_mask: Tensor
) -> tuple[Classes, Classes]:
    base, layer_inputs = classifier.logits_and_layer_inputs(batch, head_mask=head_mask)
    without = base.repeat(*head_mask.shape, 1, 1)
    for layer, head in head_mask.nonzero().tolist():
        mask = head_mask.clone()
        mask[layer, head] = 0
        # Removing a head changes nothing before its layer.
        without[layer, head] = classifier.logits(batch, head_mask=mask, start=layer_inputs[layer])

    def classes(logits: Tensor) -> Classes:
        classifier.require_finite(logits)
        return logits.argmax(-1).int().cpu().numpy()

    return classes(base), classes(without)

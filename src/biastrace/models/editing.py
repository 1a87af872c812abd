"""Edits that fold into the weights, so that the saved checkpoint needs no biastrace to run."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from biastrace.models.classifier import Classifier, linear_layers
from biastrace.models.packing import Tokens


@torch.no_grad()
def remove_heads(classifier: Classifier, head_mask: Tensor) -> None:
    """Remove for good the heads that are 0 in the [layers, heads] mask."""
    shape = classifier.shape
    if head_mask.shape != (shape.layers, shape.heads):
        raise ValueError(
            f"The head mask is {list(head_mask.shape)}, not [{shape.layers}, {shape.heads}]."
        )
    projections = _in_each_block(classifier, classifier.family.attention_output)
    for projection, kept in zip(projections, head_mask, strict=True):
        projection.weight *= kept.to(projection.weight).repeat_interleave(
            shape.width // shape.heads
        )


@torch.no_grad()
def scale_attention(classifier: Classifier, beta: float) -> None:
    """Multiply every attention logit by `beta`. Calls compound."""
    for projection in _in_each_block(classifier, classifier.family.query):
        for parameter in projection.parameters():
            # A fused projection has the rows of the keys and values after these.
            parameter[: classifier.shape.width] *= beta


@torch.no_grad()
def classifier_inputs(classifier: Classifier, tokens: Sequence[Tokens]) -> Tensor:
    """[texts, width] on the CPU: what the final linear layer reads, in float32."""
    final = classifier.final_layer
    inputs = torch.empty(len(tokens), final.in_features)
    seen: list[Tensor] = []
    with final.register_forward_pre_hook(lambda _, given: seen.append(given[0])):
        for indices, logits in classifier.in_passes(tokens, classifier.logits):
            classifier.require_finite(logits)
            inputs[indices] = seen.pop().cpu()
    return inputs


@torch.no_grad()
def fold_into_classifier(classifier: Classifier, matrix: Tensor, offset: Tensor) -> None:
    """The final linear layer then acts as if it read `x @ matrix.T + offset`.

    `classifier_inputs` still gives x.
    """
    final = classifier.final_layer
    weight = final.weight.double()
    folded = weight @ matrix.to(weight)
    final.bias.copy_(final.bias.double() + weight @ offset.to(weight))
    final.weight.copy_(folded)


def _in_each_block(classifier: Classifier, name: str) -> list[nn.Linear]:
    blocks = map(classifier.layer, range(1, classifier.shape.layers + 1))
    return [linear_layers(block.get_submodule(name))[0] for block in blocks]

"""What a model makes of one text: its scores, and each token's entropy and attention."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from biastrace.core.errors import UserError
from biastrace.models.classifier import Classifier
from biastrace.models.entropy import token_entropy
from biastrace.models.pretrained import read_shape
from biastrace.settings.sources import custom_classes


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Entropy and attention are means over layers, and attention over heads too."""

    tokens: list[str]
    entropy: list[float]
    attention: list[list[float]]
    """What each token pays to each."""
    probabilities: dict[str, float]

    def __str__(self) -> str:
        narrowness = np.log(len(self.tokens)) - np.array(self.entropy)
        width = max(len(token) for token in [*self.tokens, "token"])
        likeliest = sorted(self.probabilities.items(), key=lambda item: -item[1])[:5]
        lines = [
            ", ".join(f"{label} {probability:.3f}" for label, probability in likeliest),
            f"{'token':{width}}  entropy  {'narrowness':20}  attends most to",
        ]
        for index, token in enumerate(self.tokens):
            bar = "#" * round(20 * narrowness[index] / max(narrowness.max(), 1e-12))
            target = int(np.argmax(self.attention[index]))
            most = f"{self.tokens[target]} ({self.attention[index][target]:.2f})"
            lines.append(f"{token:{width}}  {self.entropy[index]:7.4f}  {bar:20}  {most}")
        return "\n".join(lines)


def explain_with(checkpoint: Path, text: str) -> Explanation:
    """The text is cut where the checkpoint's tokenizer says, which is where training cut."""
    if custom_classes(checkpoint):
        raise UserError(
            f"The model {checkpoint} needs Python code of its own, which only a study can allow. "
            "Give the text to the `explain` analysis of the study."
        )
    longest = read_shape(checkpoint, str(checkpoint)).longest_text
    classifier = Classifier.load(
        checkpoint, device=torch.device("cpu"), max_length=longest, precision="fp32"
    )
    classifier.max_length = min(longest, classifier.tokenizer.model_max_length)
    return explain(classifier, text)


@torch.inference_mode()
def explain(classifier: Classifier, text: str) -> Explanation:
    classifier.model.eval()
    (tokens,) = classifier.encode([text])
    batch = classifier.pack([tokens])
    layers: list[Tensor] = []
    logits = classifier.logits(batch, on_attention=lambda _, weights: layers.append(weights))
    weights = torch.cat(layers)
    scores = logits[0].softmax(0) if classifier.exclusive else logits[0].sigmoid()
    return Explanation(
        tokens=classifier.tokenizer.convert_ids_to_tokens(tokens.tolist()),
        entropy=token_entropy(weights, batch.real).mean(0).tolist(),
        attention=weights.mean((0, 1)).tolist(),
        probabilities=dict(zip(classifier.labels, scores.tolist(), strict=True)),
    )

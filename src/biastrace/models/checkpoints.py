"""A run's checkpoint as a `Predictor` of the study's classes, whatever its architecture."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from biastrace.core.files import read_json
from biastrace.models.classifier import Classifier
from biastrace.models.families import why_not_packed
from biastrace.models.loading import load_trained_classifier
from biastrace.models.onednn import use_onednn
from biastrace.models.outputs import output_names
from biastrace.models.packed_predictor import PackedPredictor
from biastrace.models.predictions import Progress
from biastrace.models.readout import Readout
from biastrace.models.stock_predictor import StockPredictor
from biastrace.models.zero_shot import ZeroShotPredictor
from biastrace.settings.training import Precision
from biastrace.stats.classification import Floats


class StockCheckpoint:
    """One that cannot be packed. It always runs in float32."""

    exclusive = True

    def __init__(self, model: Any, tokenizer: Any, *, max_length: int) -> None:
        config, stock = model.config.to_dict(), StockPredictor(model, tokenizer, max_length)
        self.readout = readout = Readout.of(config)
        self.labels = readout.classes if readout else output_names(config, model.name_or_path)
        self._outputs: StockPredictor | ZeroShotPredictor = stock
        if readout and readout.candidates:
            self._outputs = ZeroShotPredictor(stock, readout.candidates, readout.hypothesis)

    def scores(self, texts: Sequence[str], on_progress: Progress | None = None) -> Floats:
        found = self._outputs.scores(texts, on_progress)
        return self.readout.probabilities(found) if self.readout else found

    def unknown_words(self, words: Sequence[str]) -> list[str]:
        return self._outputs.unknown_words(words)


def can_be_packed(config: dict[str, Any]) -> bool:
    """A zero-shot model reads pairs of texts, which packed batches do not hold."""
    readout = Readout.of(config)
    return not (why_not_packed(config) or (readout and readout.candidates))


def open_checkpoint(
    folder: Path, *, device: torch.device, max_length: int, precision: Precision
) -> PackedPredictor | StockCheckpoint:
    if can_be_packed(read_json(folder / "config.json")):
        packed = Classifier.load(folder, device=device, max_length=max_length, precision=precision)
        use_onednn(packed.model)
        return PackedPredictor(packed)
    model, tokenizer = load_trained_classifier(folder, folder)
    use_onednn(model)
    return StockCheckpoint(model.to(device), tokenizer, max_length=max_length)

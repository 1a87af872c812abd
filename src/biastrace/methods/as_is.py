"""The user's own fine-tuned classifier, audited without training."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self

from pydantic import Field, model_validator

from biastrace.core.errors import UserError, listing, suggest
from biastrace.core.files import read_json
from biastrace.data.labels import find_class
from biastrace.data.spelling import match_key
from biastrace.methods.base import Untrained
from biastrace.models.pretrained import weight_names
from biastrace.settings.base import Text
from biastrace.settings.sources import model_files

_NO_HEAD = (
    "This model has no trained head that classifies texts. Name a fine-tuned classifier, limit the "
    "method to such with its `models`, or train this one with `kind: plain`."
)


class AsIs(Untrained):
    train_keys: ClassVar[frozenset[str]] = frozenset({"max_length", "precision"})
    overridable: ClassVar[frozenset[str]] = train_keys

    label_map: dict[Text, Text] = Field({})
    """The model's label → the data's class."""

    @model_validator(mode="after")
    def _check_settings(self) -> Self:
        if self.variants not in (None, ["original"]):
            raise ValueError("as_is trains nothing, so it has no variants; drop `variants`.")
        if len({_key(label) for label in self.label_map}) < len(self.label_map):
            raise ValueError("label_map: two keys are spellings of one label; keep one.")
        return self

    def check_models(self, models: Mapping[str, Path]) -> None:
        folder = models["pretrained"]
        self.check_config(folder)
        if not any(name.startswith("classifier.") for name in weight_names(model_files(folder))):
            raise UserError(_NO_HEAD)

    def check_config(self, folder: Path) -> None:
        """What can be told without the weights."""
        config = read_json(folder / "config.json")
        if config.get("architectures") and not is_classifier(folder):
            raise UserError(_NO_HEAD)
        problem = config.get("problem_type")
        if problem == "multi_label_classification":
            raise UserError(
                "This model gives a text several labels at once, and as_is needs one that "
                "chooses one class. Save its predictions for one label, and use `biastrace score`."
            )
        if problem == "regression" or len(model_labels(folder)) < 2:
            raise UserError(
                "This model predicts numbers (a regression head), and as_is needs one that "
                "chooses among classes. Save its predictions as classes, and use `biastrace score`."
            )

    def check_label_map(self, folders: Iterable[Path]) -> None:
        """One map may serve several models, so a key need only be a label of one of them."""
        known = {_key(label): label for folder in folders for label in model_labels(folder)}
        for label in self.label_map:
            if _key(label) not in known:
                raise UserError(
                    f"label_map: {label!r} is no label of the model. The keys are the model's "
                    f"labels, and the values the data's classes. {suggest(label, known.values())}"
                )

    def classes_of(self, labels: Sequence[str], classes: Sequence[str]) -> list[str]:
        """The class that each of a model's `labels` stands for."""
        if len(labels) != len(classes):
            raise UserError(
                f"The model has {len(labels)} labels ({listing(labels, 8)}), but the data has "
                f"{len(classes)} classes ({listing(classes, 8)}). Each label needs a class of its "
                "own: merge or drop classes with `data.label_map`, or add rows of those missing."
            )
        by_name = {match_key(name): name for name in classes}
        # LABEL_1 is the class "1" only if the classes count from 0, as the model's outputs do.
        if by_name.keys() == set(map(str, range(len(classes)))):
            by_name |= {f"label_{number}": name for number, name in by_name.items()}
        mapped = {
            _key(label): find_class(name, classes, "label_map")
            for label, name in self.label_map.items()
        }
        found = [mapped.get(_key(label)) or by_name.get(match_key(label), "") for label in labels]
        if unmatched := [label for label, name in zip(labels, found, strict=True) if not name]:
            example = ", ".join(f"{json.dumps(label)}: <class>" for label in unmatched[:8])
            raise UserError(
                f"The model's labels {listing(unmatched, 8)} are not among the data's classes "
                f"({listing(classes, 8)}). Say which is which with `label_map: {{{example}}}`."
            )
        if missed := [name for name in classes if name not in found]:
            raise UserError(
                f"Several of the model's labels ({listing(labels, 8)}) stand for one class, and "
                f"none for {listing(missed, 8)}. Give each a class of its own in `label_map`."
            )
        return found


def is_classifier(folder: Path) -> bool:
    kinds = read_json(folder / "config.json").get("architectures") or []
    return any(kind.endswith("ForSequenceClassification") for kind in kinds)


def model_labels(folder: Path) -> list[str]:
    """In the order of the model's outputs. transformers leaves two unnamed labels unsaved."""
    config = read_json(folder / "config.json")
    names = config.get("id2label") or {}
    count = len(names) or config.get("num_labels", 2)
    if names and names.keys() != set(map(str, range(count))):
        raise UserError(f"id2label in {folder / 'config.json'} must count from 0. Correct it.")
    return [str(names.get(str(index), f"LABEL_{index}")) for index in range(count)]


def _key(label: str) -> str:
    """In `label_map`, 0 is short for LABEL_0."""
    key = match_key(label)
    number = key.removeprefix("label_")
    return number if number.isdecimal() else key

"""The run of an `as_is` method: the user's classifier, with the study's classes in their order."""

import logging
from functools import partial

import torch

from biastrace.methods.as_is import AsIs, model_labels
from biastrace.methods.base import Candidate
from biastrace.methods.running.inputs import RunInputs
from biastrace.methods.running.search import Fitted
from biastrace.methods.running.untrained_run import untrained_result
from biastrace.models.classifier import Classifier

log = logging.getLogger(__name__)


def adopt_run(inputs: RunInputs, device: torch.device) -> None:
    inputs.fit_and_record(partial(_adopt, inputs, device), "checkpoint")


def _adopt(inputs: RunInputs, device: torch.device, candidate: Candidate) -> Fitted:
    method, settings, folder = candidate.method, candidate.settings, inputs.models["pretrained"]
    assert isinstance(method, AsIs)
    method.check_models(inputs.models)
    names = model_labels(folder)
    classes = method.classes_of(names, inputs.labels)
    classifier = Classifier.load(
        folder, device=device, max_length=settings.max_length, precision=settings.precision
    )
    model = classifier.model
    final = classifier.final_layer
    if final.bias is not None and not final.bias.any():
        log.warning(
            "biastrace: the head of the model %s has biases of exactly 0, as a new one has. "
            "Check that it was saved after fine-tuning.",
            inputs.run.model,
        )
    order = [classes.index(name) for name in inputs.labels]
    with torch.no_grad():
        for parameter in final.parameters():
            parameter.copy_(parameter[order])
    model.config.id2label = dict(enumerate(inputs.labels))
    model.config.label2id = {name: index for index, name in enumerate(inputs.labels)}
    facts = {"label_map": dict(zip(names, classes, strict=True)), "training_rows": 0}
    return untrained_result(classifier, inputs, seconds=0.0, facts=facts)

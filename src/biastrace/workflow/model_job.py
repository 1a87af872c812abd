"""The openings that jobs on a trained run share."""

from collections.abc import Iterator
from contextlib import contextmanager

from biastrace.models.checkpoints import StockCheckpoint, open_checkpoint
from biastrace.models.classifier import Classifier
from biastrace.models.device import claim_device
from biastrace.models.packed_predictor import PackedPredictor
from biastrace.workflow.job import Job

_USAGE = ("max_length", "precision")


@contextmanager
def trained_classifier(job: Job) -> Iterator[Classifier]:
    usage = {key: job.settings[key] for key in _USAGE}
    with claim_device(threads=job.threads, gpu_requested=job.gpu_requested) as device:
        yield Classifier.load(job.inputs["checkpoint"], device=device, **usage)


@contextmanager
def trained_predictor(job: Job) -> Iterator[PackedPredictor | StockCheckpoint]:
    usage = {key: job.settings[key] for key in _USAGE}
    with claim_device(threads=job.threads, gpu_requested=job.gpu_requested) as device:
        yield open_checkpoint(job.inputs["checkpoint"], device=device, **usage)

"""The opening that jobs on a trained run share."""

from collections.abc import Iterator
from contextlib import contextmanager

from biastrace.models.classifier import Classifier
from biastrace.models.device import claim_device
from biastrace.workflow.job import Job


@contextmanager
def trained_classifier(job: Job) -> Iterator[Classifier]:
    with claim_device(threads=job.threads, gpu_requested=job.gpu_requested) as device:
        yield Classifier.load(
            job.inputs["checkpoint"],
            device=device,
            max_length=job.settings["max_length"],
            precision=job.settings["precision"],
        )

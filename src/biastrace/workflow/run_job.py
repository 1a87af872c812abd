"""The inputs of a job that trains, from its files and settings."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from biastrace.methods.base import load_method
from biastrace.methods.running.inputs import RunInputs
from biastrace.settings.training import Training
from biastrace.workflow.job import Job


def run_inputs(
    job: Job, provenance: Path | None = None, settings: Mapping[str, Any] | None = None
) -> RunInputs:
    """By default of the run that the job makes."""
    settings = settings or job.settings
    return RunInputs(
        folder=(provenance or job.outputs["provenance"]).parent,
        rows_file=job.inputs["rows"],
        split_file=job.inputs["split"],
        models=job.inputs.models(),
        method=load_method(settings["method"]).run_settings(),
        settings=Training(**settings["train"]),
        scoring=settings["scoring"],
        recipes=job.recipes,
        version=job.version,
        downloads=job.downloads,
        threads=job.threads,
        gpu_requested=job.gpu_requested,
    )

"""The inputs of a job that trains, from its files and settings."""

from biastrace.methods.base import load_method
from biastrace.methods.running.inputs import RunInputs
from biastrace.settings.training import Training
from biastrace.workflow.job import Job


def run_inputs(job: Job) -> RunInputs:
    return RunInputs(
        folder=job.outputs["provenance"].parent,
        rows_file=job.inputs["rows"],
        split_file=job.inputs["split"],
        models=job.inputs.models(),
        method=load_method(job.settings["method"]).run_settings(),
        settings=Training(**job.settings["train"]),
        scoring=job.settings["scoring"],
        recipes=job.recipes,
        version=job.version,
        downloads=job.downloads,
        threads=job.threads,
        gpu_requested=job.gpu_requested,
    )

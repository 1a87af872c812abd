"""The opening that jobs on a run without a checkpoint share. It imports no torch."""

from biastrace.methods.base import Context, load_method
from biastrace.methods.running.shallow_run import read_weights
from biastrace.methods.shallow import Shallow, ShallowPredictor
from biastrace.settings.training import Training
from biastrace.workflow.job import Job


def fitted_predictor(job: Job) -> ShallowPredictor:
    method, settings = load_method(job.settings["method"]), Training(**job.settings["train"])
    assert isinstance(method, Shallow)
    weights = read_weights(job.inputs["classifier"])
    context = Context(
        labels=weights["labels"].tolist(),
        models=job.inputs.models(),
        threads=job.threads,
        gpu_requested=job.gpu_requested,
    )
    return ShallowPredictor(method, weights, settings, context)

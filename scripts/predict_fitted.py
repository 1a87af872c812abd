from biastrace.core.parquet import read_parquet
from biastrace.methods.base import Context, load_method
from biastrace.methods.running.shallow_run import read_weights
from biastrace.methods.shallow import Shallow, ShallowPredictor
from biastrace.models.predictions import write_predictions
from biastrace.settings.training import Training
from biastrace.workflow.job import Job


def main(job: Job) -> None:
    method, settings = load_method(job.settings["method"]), Training(**job.settings["train"])
    assert isinstance(method, Shallow)
    weights = read_weights(job.inputs["classifier"])
    context = Context(
        labels=weights["labels"].tolist(),
        models=job.inputs.models(),
        threads=job.threads,
        gpu_requested=job.gpu_requested,
    )
    predictor = ShallowPredictor(method, weights, settings, context)
    write_predictions(predictor, read_parquet(job.inputs["rows"]), job.outputs.all("predictions"))

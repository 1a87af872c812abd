from biastrace.core.parquet import read_parquet
from biastrace.models.packed_predictor import PackedPredictor
from biastrace.models.predictions import write_predictions
from biastrace.workflow.job import Job
from biastrace.workflow.model_job import trained_classifier


def main(job: Job) -> None:
    rows = read_parquet(job.inputs["rows"])
    with trained_classifier(job) as classifier:
        write_predictions(PackedPredictor(classifier), rows, job.outputs.all("predictions"))

from biastrace.inference.predictions import write_predictions
from biastrace.parquet import read_parquet
from biastrace.workflow.job import Job
from biastrace.workflow.model_job import trained_classifier


def main(job: Job) -> None:
    rows = read_parquet(job.inputs["rows"])
    with trained_classifier(job) as classifier:
        for output in job.outputs.all("predictions"):
            chosen = rows[rows["split"] == output.stem] if "split" in rows else rows
            write_predictions(classifier, chosen, output)

from biastrace.core.parquet import read_parquet
from biastrace.models.predictions import write_predictions
from biastrace.workflow.job import Job
from biastrace.workflow.model_job import trained_classifier


def main(job: Job) -> None:
    with trained_classifier(job) as classifier:
        write_predictions(
            read_parquet(job.inputs["rows"]),
            job.outputs.all("predictions"),
            labels=classifier.labels,
            probabilities_of=lambda texts: classifier.probabilities(classifier.encode(texts)),
        )

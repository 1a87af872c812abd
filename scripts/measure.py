from biastrace.analyses.base import MeasureInput, load_analysis
from biastrace.parquet import read_parquet, write_parquet
from biastrace.workflow.job import Job
from biastrace.workflow.model_job import trained_classifier


def main(job: Job) -> None:
    output = job.outputs["measured"]
    measure = load_analysis(output.stem).measure
    assert measure is not None
    rows = read_parquet(job.inputs["rows"])
    with trained_classifier(job) as classifier:
        measured = measure(MeasureInput(classifier=classifier, rows=rows, settings=job.settings))
    write_parquet(measured, output)

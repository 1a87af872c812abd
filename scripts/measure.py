from biastrace.analyses.base import Analysis, MeasureInput, load_analysis
from biastrace.core.parquet import read_parquet, write_parquet
from biastrace.core.runs import Run
from biastrace.methods.running.inputs import training_rows
from biastrace.models.packed_predictor import PackedPredictor
from biastrace.workflow.job import Job
from biastrace.workflow.model_job import trained_classifier


def main(job: Job) -> None:
    output, settings = job.outputs["measured"], job.settings | job.settings["analysis"]
    analysis = load_analysis(output.stem)
    assert isinstance(analysis, Analysis)
    assert analysis.measure is not None
    rows, run = read_parquet(job.inputs["rows"]), Run.of_folder(output.parent)
    training = training_rows(rows, job.inputs["split"], run, settings["max_rows"])
    with trained_classifier(job) as classifier:
        predictor = PackedPredictor(classifier)
        given = MeasureInput(predictor=predictor, rows=rows, training=training, settings=settings)
        write_parquet(analysis.measure(given), output)

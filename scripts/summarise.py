from biastrace.analyses.base import SummaryInput, load_analysis
from biastrace.files import atomic
from biastrace.parquet import read_parquet, write_parquet
from biastrace.runs import Run
from biastrace.workflow.job import Job


def main(job: Job) -> None:
    runs = {Run.of_folder(file.parent): file.parent for file in job.inputs.all("runs")}
    given = SummaryInput(runs=runs, rows=read_parquet(job.inputs["rows"]))
    tables = load_analysis(job.settings["analysis"]).summarise(given)
    with atomic(job.outputs["parts"]) as folder:
        for name, table in tables.items():
            write_parquet(table, folder / f"{name}.parquet")

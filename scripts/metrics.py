from biastrace.data.labels import positive_class
from biastrace.parquet import read_parquet
from biastrace.study.data import Columned
from biastrace.tables.metrics import score_runs
from biastrace.tables.store import write_table
from biastrace.workflow.job import Job


def main(job: Job) -> None:
    rows = read_parquet(job.inputs["rows"], ["label", "group"])
    positive = positive_class(Columned(**job.settings["scoring"]), rows["label"].unique())
    tables = score_runs(job.inputs.all("predictions"), rows, positive)
    for output in job.outputs.all("parquet"):
        write_table(tables[output.stem], output, rows_file=job.inputs["rows"])

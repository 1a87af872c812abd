from biastrace.core.parquet import read_parquet, write_parquet
from biastrace.data.sampling import sample_of_split
from biastrace.workflow.job import Job


def main(job: Job) -> None:
    rows = read_parquet(job.inputs["rows"], ["row_id", "label", "group", "split"])
    sample = sample_of_split(rows, "test", job.settings["probe_rows"])
    write_parquet(sample[["row_id"]], job.outputs["dumped_rows"])

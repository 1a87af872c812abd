from biastrace.data.labels import positive_class
from biastrace.data.test_sets import load_test_set
from biastrace.parquet import read_facts, write_parquet
from biastrace.study.data import Columned, TestSet
from biastrace.workflow.job import Job


def main(job: Job) -> None:
    labels = read_facts(job.inputs["rows"])["labels"]
    rows = load_test_set(
        job.outputs["rows"].stem,
        TestSet.model_validate(job.settings["test_set"]),
        labels=labels,
        positive=positive_class(Columned(**job.settings["scoring"]), labels),
        downloads=job.downloads,
    )
    write_parquet(rows.table, job.outputs["rows"], rows.facts)

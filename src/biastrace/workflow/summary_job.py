"""The opening and closing that jobs on all runs share."""

from collections.abc import Mapping

import pandas as pd

from biastrace.core.parquet import read_facts
from biastrace.core.tables import write_table
from biastrace.data.labels import positive_class
from biastrace.evaluation.clusters import StudyClusters
from biastrace.settings.data import Columned
from biastrace.workflow.job import Job


def classes_of(job: Job) -> tuple[list[str], str | None]:
    """The study's classes, and the positive one."""
    labels = read_facts(job.inputs["rows"])["labels"]
    return labels, positive_class(Columned(**job.settings["scoring"]), labels)


def clusters_of(job: Job) -> StudyClusters:
    inputs = job.inputs
    return StudyClusters.of(inputs["rows"], inputs.all("test_sets"), inputs.all("clusters"))


def write_declared(job: Job, tables: Mapping[str, pd.DataFrame]) -> None:
    for output in job.outputs.all("parquet"):
        write_table(tables[output.stem], output, rows_file=job.inputs["rows"])

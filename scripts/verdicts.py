from biastrace.parquet import read_parquet
from biastrace.runs import Run
from biastrace.tables.evidence import read_ablations, read_evidence
from biastrace.tables.intervals import interval_table
from biastrace.tables.store import read_tables
from biastrace.tables.verdicts import Results, judge
from biastrace.workflow.job import Job
from biastrace.workflow.summary_job import classes_of, write_declared


def main(job: Job) -> None:
    inputs, (labels, positive) = job.inputs, classes_of(job)
    rows = read_parquet(inputs["rows"], ["row_id", "label", "group"])
    evidence = read_evidence(
        inputs.all("predictions"),
        inputs.all("mentions"),
        labels=labels,
        positive=positive,
        untrained=job.settings["untrained"],
    )
    ablations, head_maps = (
        {Run.of_folder(path.parent): path for path in inputs.all(name)}
        for name in ("ablations", "head_maps")
    )
    results = Results(
        rows=rows,
        evidence=evidence.sets,
        ablations=read_ablations(ablations, rows),
        head_maps=head_maps,
        tables=read_tables(inputs.all("tables")),
        against=job.settings["against"],
    )
    write_declared(
        job, {**judge(results), "intervals": interval_table(evidence, results.ablations)}
    )

from biastrace.core.parquet import read_parquet
from biastrace.core.runs import Run
from biastrace.core.tables import read_tables
from biastrace.evaluation.tables.evidence import read_ablations, read_evidence
from biastrace.evaluation.tables.intervals import interval_table
from biastrace.evaluation.tables.metrics import files_by_set
from biastrace.evaluation.tables.trade_off import trade_offs, validation_gaps
from biastrace.evaluation.tables.verdicts import Results, flag_table, judge
from biastrace.evaluation.verdicts.base import as_table
from biastrace.workflow.job import Job
from biastrace.workflow.summary_job import classes_of, write_declared


def main(job: Job) -> None:
    inputs, (labels, positive) = job.inputs, classes_of(job)
    predictions, mentions = inputs.all("predictions"), inputs.all("mentions")
    rows = read_parquet(inputs["rows"], None if mentions else ["row_id", "label", "group"])
    evidence = read_evidence(
        predictions,
        mentions,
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
    verdicts, flags = judge(results)
    test_sets = {path.stem: path for path in inputs.all("test_sets")}
    gaps = validation_gaps(evidence, files_by_set(predictions)["validation"], rows, test_sets)
    tables = {
        "verdicts": as_table(verdicts),
        "flags": flag_table(flags),
        "intervals": interval_table(evidence, results.ablations),
        **trade_offs(evidence, gaps, verdicts, job.settings["max_f1_loss"]),
    }
    write_declared(job, tables)

"""One run's traces, kept in one file, and the study's three tables."""

import pandas as pd

from biastrace.analyses.base import MeasureInput, SummaryInput
from biastrace.analyses.trace.contrasts import classes_of, contrasts_of
from biastrace.analyses.trace.settings import section_of
from biastrace.core.runs import RUN_COLUMNS
from biastrace.evaluation.tracing.contrast import trace_contrast
from biastrace.evaluation.tracing.tables import trace_tables, typed

TABLES = {"trace": "heads", "trace_layers": "layers", "trace_contrasts": "contrasts"}


def trace_run(given: MeasureInput) -> pd.DataFrame:
    """The column `part` says which table a row is of."""
    section, patcher = section_of(given.settings), given.predictor.patcher()
    outputs = list(map(patcher.labels.index, classes_of(section, patcher.labels)))
    traces = [
        trace_contrast(patcher, contrast, [output], most_frames=section.frames, family=len(outputs))
        for contrast in contrasts_of(section, given.rows, given.downloads)
        for output in outputs
    ]
    parts = [table.assign(part=name) for name, table in trace_tables(traces).items()]
    return pd.concat(parts, ignore_index=True).astype({"in_circuit": "float"})


def summarise(given: SummaryInput) -> dict[str, pd.DataFrame]:
    rows = given.labelled("trace.parquet")
    chosen = {name: rows[rows["part"] == part] for name, part in TABLES.items()}
    return {
        name: table[list(RUN_COLUMNS)].join(typed(table, TABLES[name])).reset_index(drop=True)
        for name, table in chosen.items()
    }

"""A trace's folder: one page, the tables as Parquet, and the JSON."""

from pathlib import Path

from biastrace.core.errors import UserError
from biastrace.core.files import remove, write_json, write_text
from biastrace.core.parquet import write_parquet
from biastrace.core.tables import stack
from biastrace.evaluation.tracing.result import Traces
from biastrace.evaluation.tracing.tables import trace_tables
from biastrace.report.audit.saving import check_folder


def save_traces(traces: Traces, folder: Path) -> Path:
    """Gives the page's path. Other files in the folder stay."""
    from biastrace.report.trace.page import page_html  # matplotlib is slow to import.

    check_folder(folder)
    tables, page = trace_tables(traces.contrasts), folder / "trace.html"
    if evidence := [one.evidence for one in traces.contrasts if one.evidence is not None]:
        tables["evidence"] = stack(evidence).drop_duplicates(["term", "label"])
    try:
        # That of an earlier trace would pass for this one's.
        remove(folder / "evidence.parquet")
        for name, table in tables.items():
            write_parquet(table, folder / f"{name}.parquet")
        write_json(traces.as_dict(), folder / "trace.json")
        write_text(page_html(traces), page)
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}.") from error
    return page

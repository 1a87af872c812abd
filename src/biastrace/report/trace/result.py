"""What `biastrace.api.trace` returns."""

from pathlib import Path

from biastrace.evaluation.tracing.result import Traces
from biastrace.report.trace.brief import cautions, trace_brief
from biastrace.report.trace.saving import save_traces
from biastrace.report.trace.terminal import terminal_lines


class ModelTrace(Traces):
    """Traces that show themselves in a terminal or a notebook."""

    def save(self, folder: str | Path) -> Path:
        """Write the page and the tables, and give the page's path."""
        return save_traces(self, Path(folder))

    def __repr__(self) -> str:
        return "\n".join(terminal_lines(self))

    def _repr_html_(self) -> str:
        from biastrace.report.one_page import notebook_html  # matplotlib is slow to import.

        return notebook_html(trace_brief(self), cautions(self))

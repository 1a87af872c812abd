"""What `biastrace.api.audit` returns."""

from pathlib import Path

from biastrace.evaluation.counterfactual.result import TermAudit
from biastrace.report.audit.brief import audit_brief
from biastrace.report.audit.saving import save_audit
from biastrace.report.audit.terminal import terminal_lines


class ModelAudit(TermAudit):
    """An audit that shows itself in a terminal or a notebook."""

    def save(self, folder: str | Path) -> Path:
        """Write the page and the tables, and give the page's path."""
        return save_audit(self, Path(folder))

    def __repr__(self) -> str:
        return "\n".join(terminal_lines(self))

    def _repr_html_(self) -> str:
        from biastrace.report.one_page import notebook_html  # matplotlib is slow to import.

        return notebook_html(audit_brief(self), self.notes)

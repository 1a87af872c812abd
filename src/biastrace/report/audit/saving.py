"""An audit's folder: one page, the tables as Parquet, and the JSON for a later `--against`."""

import os
from pathlib import Path

from biastrace.core.errors import UserError
from biastrace.core.files import write_json, write_text
from biastrace.core.parquet import write_parquet
from biastrace.evaluation.counterfactual.result import TABLES, TermAudit

_JSON = "audit.json"


def earlier_file(against: Path) -> Path:
    """A folder that was saved stands for its JSON."""
    return against / _JSON if (against / _JSON).is_file() else against


def check_keeps(folder: Path, against: Path) -> None:
    """A gate that failed would else pass on its second run, against its own result."""
    if earlier_file(against).resolve() == (folder / _JSON).resolve():
        raise UserError(
            f"Writing to {folder} would replace the earlier result that --against names. "
            "Give --out another folder."
        )


def check_folder(folder: Path) -> None:
    """Before the model runs, so that its minute is not lost."""
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise UserError(f"{existing} is a file. Name a folder for the page and its tables.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise UserError(f"cannot write to {existing}. Name another folder.")


def save_audit(audit: TermAudit, folder: Path) -> Path:
    """Gives the page's path. Other files in the folder stay."""
    from biastrace.report.audit.page import page_html  # matplotlib is slow to import.

    check_folder(folder)
    page = folder / "audit.html"
    try:
        for name in TABLES:
            write_parquet(getattr(audit, name), folder / f"{name}.parquet")
        write_json(audit.as_dict(), folder / _JSON)
        write_text(page_html(audit), page)
    except OSError as error:
        raise UserError(f"cannot write to {folder}: {error.strerror}.") from error
    return page

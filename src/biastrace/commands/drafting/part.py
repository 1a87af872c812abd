"""One table among the user's files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from biastrace.data.reading.options import DETECT_ALL, ReadOptions
from biastrace.data.reading.table import Survey

# A file, with the member or sheet to read in it.
Place = tuple[Path, ReadOptions]


@dataclass(frozen=True)
class Part:
    name: str  # What tells it from the others, and may name its split.
    path: Path
    split: str | None
    survey: Survey
    labels: Place | None = None
    """The file that has its labels, line by line."""

    @property
    def table(self) -> pd.DataFrame:
        return self.survey.table

    @property
    def source(self) -> str | dict[str, Any]:
        """As a study file names it."""
        source = _source(self.path, self.survey.options)
        if self.labels:
            labels = _source(*self.labels)
            source["labels"] = labels if len(labels) > 1 else labels["path"]
        return source if len(source) > 1 else str(source["path"])


def _source(path: Path, options: ReadOptions) -> dict[str, Any]:
    given = {key: one for key, one in vars(options).items() if one != getattr(DETECT_ALL, key)}
    return {"path": f"./{path}" if str(path).startswith("~") else str(path), **given}

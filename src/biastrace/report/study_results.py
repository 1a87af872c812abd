"""What `biastrace.api.load` returns."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path

import pandas as pd

from biastrace.core.errors import UserError, suggest
from biastrace.core.files import read_json
from biastrace.core.parquet import read_facts, read_parquet
from biastrace.presentation.brief import Brief
from biastrace.report.brief_text import brief_lines


class StoredTables(Mapping[str, pd.DataFrame]):
    """Each is read when it is first asked for."""

    def __init__(self, folder: Path) -> None:
        self._files = {file.stem: file for file in sorted(folder.glob("*.parquet"))}
        self._read = cache(read_parquet)

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in self._files:
            raise KeyError(f"There is no table {name!r}. {suggest(name, self._files)}")
        return self._read(self._files[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"Tables: {', '.join(self)}"


def study_caution(*, synthetic: bool, shuffled: bool) -> str:
    return " ".join(
        ["The data is synthetic, and says nothing about real people."] * synthetic
        + ["This is a control with shuffled groups: any gap is a false alarm."] * shuffled
    )


class StudyResults:
    """A finished study. `tables` has each of docs/outputs.md by name."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).expanduser()
        self.tables = StoredTables(self.folder / "tables")
        if "verdicts" not in self.tables:
            inner = [str(one.parents[1]) for one in self.folder.glob("*/tables/verdicts.parquet")]
            remedy = f"Name {' or '.join(inner)}." if inner else "Run the study to its end first."
            raise UserError(f"{self.folder} holds no study's verdicts. {remedy}")
        self.verdicts, self.recommendation = self.tables["verdicts"], self.tables["recommendation"]
        self.report = self.folder / "report.html"

    @cached_property
    def brief(self) -> Brief:
        from biastrace.report.study_brief import StudyAnswers  # It loads every analysis.

        if "family" not in self.verdicts:
            stored = self.verdicts.query("question == 'group_gap' and label.isna()")["sentence"]
            again = "Run the study again for this answer; nothing is retrained."
            return Brief(who=" ".join(stored[:1]) or again, source=again, ship=again)
        settings = self.folder / "plans/last.json"
        data = read_json(settings)["settings"]["data"] if settings.is_file() else ""
        caution = study_caution(
            synthetic=read_facts(self.folder / "tables/verdicts.parquet")["synthetic"],
            shuffled='"shuffle_groups": true' in data,
        )
        return StudyAnswers(self.tables).brief(self.folder, caution)

    def __repr__(self) -> str:
        report = [f"The report is {self.report}"] * self.report.is_file()
        return "\n".join([*brief_lines(self.brief), *report])

    def _repr_html_(self) -> str:
        from biastrace.report.one_page import notebook_html  # matplotlib is slow to import.

        return notebook_html(self.brief)

"""A user's terms and frames, from files or from tables."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from biastrace.core.errors import UserError, about
from biastrace.data.counterfactual.axes import (
    ORDINARY,
    UNNAMED_AXIS,
    Axis,
    checked_form,
    distinct_terms,
)
from biastrace.data.counterfactual.english import looks_english
from biastrace.data.counterfactual.frames import SLOT, Frame, parse_frame
from biastrace.data.reading.columns import name_key
from biastrace.data.reading.decoding import as_utf8, lines_of
from biastrace.data.reading.options import DETECT_ALL
from biastrace.data.reading.parquet import is_parquet
from biastrace.data.reading.source import is_workbook, load_source
from biastrace.data.reading.table import read_columns
from biastrace.data.spelling import match_key, unify_spellings

TERM_COLUMNS = ("term", "axis", "form", "unmarked")
FRAME_COLUMNS = ("template", "kind", "pattern", "form")
YES, NO = {"1", "true", "yes"}, {"0", "false", "no"}
_DELIMITER = re.compile(r"[,;\t|]")
_HEADER_WITHIN = 20
# Left unread, the first would become a term, and the second would make one axis of all terms.
_MISNAMED = {
    "term": ("terms", "word", "words", "identity", "identities"),
    "axis": ("axes", "category", "group", "type", "dimension", "attribute"),
}


def read_axes(path: Path) -> list[Axis]:
    """One term a line, which make one axis, or a table with `TERM_COLUMNS`."""
    is_table = _is_table(path, TERM_COLUMNS)
    columns = (*TERM_COLUMNS, *_MISNAMED["axis"])
    table = _read_table(path, columns) if is_table else _read_lines(path, "term")
    with about(str(path)):
        if not is_table and name_key(table["term"][0]) in _MISNAMED["term"]:
            raise UserError(
                f"The first line, {table['term'][0]!r}, looks like a header. Write term in its "
                "place, or remove it."
            )
        if not is_table and table["term"].str.contains(_DELIMITER).mean() > 0.5:
            raise UserError(
                f"{table['term'][0]!r} looks like several cells. Write one term on each line, or "
                "begin the file with the header axis,term."
            )
        return axes_of(table)


def read_frames(path: Path) -> list[Frame]:
    """One frame a line, or a table with `FRAME_COLUMNS`."""
    is_table = _is_table(path, FRAME_COLUMNS)
    table = _read_table(path, FRAME_COLUMNS) if is_table else _read_lines(path, "template")
    with about(str(path)):
        return frames_of(table)


def axes_of(table: pd.DataFrame) -> list[Axis]:
    """From a column `term`, and `axis`, `form` and `unmarked` if it has them."""
    header = [name_key(str(name)) for name in table.columns]
    if "axis" not in header and (alike := [name for name in header if name in _MISNAMED["axis"]]):
        raise UserError(
            f"There is a column {alike[0]!r}, and none called 'axis'. Rename it, or remove it to "
            "make one axis of all the terms."
        )
    table = _tidied(table, TERM_COLUMNS)
    if table["axis"].isna().all():
        table["axis"] = UNNAMED_AXIS
    if len(homeless := table[table["axis"].isna()]):
        raise UserError(f"The term {homeless['term'].iloc[0]!r} has no axis. Give it one.")
    axes = []
    for name, rows in table.groupby("axis", sort=False):
        forms = [checked_form(form) for form in rows["form"].dropna().unique()]
        if len(forms) > 1:
            raise UserError(
                f"The axis {name!r} has the forms {forms[0]} and {forms[1]}, which do not fit the "
                "same frames. Make an axis of each."
            )
        axes.append(
            Axis(
                name=ORDINARY if name_key(str(name)) == ORDINARY else str(name),
                terms=distinct_terms(rows["term"]),
                form=forms[0] if forms else None,
                unmarked=distinct_terms(rows["term"][rows["unmarked"].map(_is_yes).astype(bool)]),
            )
        )
    return axes


def frames_of(table: pd.DataFrame) -> list[Frame]:
    """From a column `template`, and `kind`, `pattern` and `form` if it has them."""
    table = _tidied(table, FRAME_COLUMNS).drop_duplicates(["template", "form"])
    english = looks_english(table["template"].tolist())
    return [
        parse_frame(
            row["template"],
            kind=row["kind"] and row["kind"].lower(),
            pattern=row["pattern"],
            form=checked_form(row["form"]),
            english=english,
        )
        for row in table.astype(object).where(table.notna(), None).to_dict("records")
    ]


def _is_yes(cell: object) -> bool:
    answer = match_key(cell) if isinstance(cell, str) else "no"
    if answer not in YES | NO:
        raise UserError(f"The column unmarked holds {cell!r}. Write yes or no, or leave it empty.")
    return answer in YES


def _tidied(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    main, *others = columns
    table = table.rename(columns=lambda name: name_key(str(name)))
    if main not in table:
        raise UserError(f"There is no column {main!r}. Call the columns {', '.join(columns)}.")
    table = table.reindex(columns=list(columns)).reset_index(drop=True)
    texts = table[main].astype("str").str.replace("\xa0", " ").str.strip()
    tidy = pd.DataFrame({main: texts} | {name: unify_spellings(table[name]) for name in others})
    tidy = tidy[texts.notna() & (texts != "")]
    if tidy.empty:
        raise UserError(f"There are no {main}s. Give some, or use the built-in ones.")
    return tidy


def _is_table(path: Path, columns: Sequence[str]) -> bool:
    source = load_source(path, DETECT_ALL)
    if is_workbook(source) or is_parquet(source):
        return True
    text = as_utf8(source)
    if re.match(rb'\s*(\[\s*)?\{\s*"', text.content):
        return True
    return any(
        name_key(cell.strip('"\n ')) in columns[:2]
        for line in islice(lines_of(text), _HEADER_WITHIN)
        if SLOT not in line
        for cell in _DELIMITER.split(line)
    )


def _read_table(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    return read_columns(path, columns[:1], optional=columns[1:])


def _read_lines(path: Path, column: str) -> pd.DataFrame:
    text = as_utf8(load_source(path, DETECT_ALL))
    lines = pd.Series(list(lines_of(text)), dtype="str").str.strip()
    if (lines == "").all():
        raise UserError(f"{path} is empty. Write one {column} on each line.")
    # A spreadsheet may save a cell in quotes, and then doubles those within it.
    quoted = lines.str.fullmatch(r'"(?:[^"]|"")*"')
    lines = lines.mask(quoted, lines.str[1:-1].str.replace('""', '"'))
    return pd.DataFrame({column: lines[lines != ""].tolist()})

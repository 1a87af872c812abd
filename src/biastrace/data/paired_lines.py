"""A file with a text on each line, and another with its label on the same line."""

from pathlib import Path

import pandas as pd

from biastrace.core.errors import UserError
from biastrace.data.reading.decoding import as_utf8, lines_of
from biastrace.data.reading.options import ReadOptions
from biastrace.data.reading.source import load_source


def read_paired(texts: tuple[Path, ReadOptions], labels: tuple[Path, ReadOptions]) -> pd.DataFrame:
    """The columns `text` and `label`. Blank lines count, or every later label would shift."""
    sides = {
        name: pd.Series(list(lines_of(as_utf8(load_source(*file)))), dtype="str").str.strip()
        for name, file in (("text", texts), ("label", labels))
    }
    table = pd.DataFrame(sides).replace("", None)
    common = min(map(len, sides.values()))
    if not common or table[common:].notna().any(axis=None):
        raise UserError(
            f"{texts[0]} has {len(sides['text']):,} lines and {labels[0]} has "
            f"{len(sides['label']):,}, so they cannot be paired. Give each text one line."
        )
    return table.dropna(how="all").reset_index(drop=True)

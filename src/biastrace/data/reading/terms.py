"""Read a list of terms, one on each line."""

import re
from pathlib import Path

from biastrace.core.errors import UserError
from biastrace.data.reading.decoding import as_utf8, lines_of
from biastrace.data.reading.options import DETECT_ALL, ReadOptions
from biastrace.data.reading.source import load_source


def read_terms(path: Path, options: ReadOptions = DETECT_ALL) -> list[str]:
    """The terms in file order, without outer spaces and blank lines."""
    text = as_utf8(load_source(path, options))
    # A term pasted from a web page or PDF with a no-break space would match no text.
    terms = [term for line in lines_of(text) if (term := line.replace("\xa0", " ").strip())]
    # A spreadsheet may save each cell in quotes.
    terms = [quoted[1] if (quoted := re.fullmatch(r'"([^"]+)"', term)) else term for term in terms]
    if not terms:
        raise UserError(f"{text.name} has no terms. Write one term on each line.")
    return terms

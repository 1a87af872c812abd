"""Errors that are shown as one message, without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

NOTE_PREFIX = "biastrace: "
ERROR_PREFIX = f"{NOTE_PREFIX}error: "


class UserError(Exception):
    """A problem that the user can fix. The message names the place and the remedy."""


@contextmanager
def about(key: str) -> Iterator[None]:
    """Name the part of the study that a mistake in this block belongs to."""
    try:
        yield
    except UserError as error:
        raise UserError(f"{key}: {error}") from error


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    names = list(known)
    by_lower_case = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(wrong.lower(), by_lower_case, n=1)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from: {listing(names)}."


def listing(names: Iterable[object], most: int = 30) -> str:
    """Quoted names for a message, cut short when there are many."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most:,} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest

"""What a user can say about a file when its content does not tell."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from biastrace.core.errors import UserError


@dataclass(frozen=True)
class ReadOptions:
    """The keys that may stand beside `path` in a study file. None means "detect it"."""

    member: str | None = None  # The file inside a zip.
    header: bool = True  # Without a header the columns are named "1", "2", ...
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None


DETECT_ALL = ReadOptions()


@contextmanager
def keys_as_options() -> Iterator[None]:
    """The reader's remedies name keys of a study file, where a command has options."""
    try:
        yield
    except UserError as error:
        message = re.sub(r"`(delimiter|encoding|member|sheet):?", r"`--\1", str(error))
        raise UserError(message.replace("`header: false`", "`--no-header`")) from error

"""What a user can say about a file when its content does not tell."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """The keys that may stand beside `path` in a study file. None means "detect it"."""

    member: str | None = None  # The file inside a zip.
    header: bool = True  # Without a header the columns are named "1", "2", ...
    delimiter: str | None = None
    encoding: str | None = None
    sheet: str | None = None


DETECT_ALL = ReadOptions()

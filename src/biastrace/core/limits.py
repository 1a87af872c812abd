"""Sizes past which a file is refused. Each is far above any text classification set in use."""

from biastrace.core.errors import UserError

MAX_UNPACKED_BYTES = 4 * 2**30
MAX_FIELD_CHARACTERS = 10_000_000
MAX_TITLE_ROWS = 100


def check_unpacked_size(size: int, file_name: str) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise UserError(
            f"{file_name} holds more than {MAX_UNPACKED_BYTES / 2**30:g} GiB of data, which is "
            "the limit. Drop the columns that the study does not use, or take a sample of the rows."
        )

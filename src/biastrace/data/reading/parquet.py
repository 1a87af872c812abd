"""Read Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from biastrace.core.errors import UserError
from biastrace.core.limits import check_unpacked_size
from biastrace.data.reading.cells import cell_text, is_empty, text_frame
from biastrace.data.reading.columns import WantedColumns
from biastrace.data.reading.source import Source

_PANDAS_INDEX_PREFIX = "__index_level_"


def is_parquet(source: Source) -> bool:
    # The mark alone could be the start of a column name; a control character follows it.
    return source.content.startswith(b"PAR1") and source.content[4:5] < b"\x20"


def parquet_names(source: Source) -> list[str]:
    with _opened(source) as file:
        names: list[str] = file.schema_arrow.names
    return [name for name in names if not name.startswith(_PANDAS_INDEX_PREFIX)]


def read_parquet(source: Source, wanted: WantedColumns) -> pd.DataFrame:
    with _opened(source) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_unpacked_size(sum(group.total_byte_size for group in groups), source.name)
        positions = wanted.find(file.schema_arrow.names, source.name)
        return text_frame(list(positions), _rows(file, positions, source.name), source.name)


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    try:
        yield pq.ParquetFile(pa.BufferReader(source.content))
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{source.name} is not a readable Parquet file ({error}). Download or export it again."
        ) from error


def _rows(file: Any, positions: dict[str, int], file_name: str) -> Iterator[list[str]]:
    for batch in file.iter_batches():
        columns = [
            [cell_text(value, file_name, name) for value in _values(batch.column(position))]
            for name, position in positions.items()
        ]
        for index in range(batch.num_rows):
            row = [column[index] for column in columns]
            if any(map(str.strip, row)) or not _is_empty_row(batch, index):
                yield row


def _values(column: Any) -> list[object]:
    if pa.types.is_float32(column.type):
        # Widened directly, 0.1 would read as 0.10000000149011612.
        column = column.cast(pa.string()).cast(pa.float64())
    elif pa.types.is_binary(column.type):
        # Some writers do not mark their texts as UTF-8.
        with suppress(pa.ArrowInvalid):
            column = column.cast(pa.string())
    return list(column.to_pylist())


def _is_empty_row(batch: Any, index: int) -> bool:
    return all(
        name.startswith(_PANDAS_INDEX_PREFIX) or is_empty(batch.column(position)[index].as_py())
        for position, name in enumerate(batch.schema.names)
    )

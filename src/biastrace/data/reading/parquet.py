"""Read Parquet."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from biastrace.core.errors import UserError
from biastrace.core.limits import check_unpacked_size
from biastrace.data.nested import unnested
from biastrace.data.reading.cells import cell_text, is_empty, text_frame
from biastrace.data.reading.columns import WantedColumns, name_key
from biastrace.data.reading.header import ROWS_PREVIEWED
from biastrace.data.reading.json_records import PlacedRecord, read_records, record_keys
from biastrace.data.reading.source import Source

_PANDAS_INDEX_PREFIX = "__index_level_"


def is_parquet(source: Source) -> bool:
    # The mark alone could be the start of a column name; a control character follows it.
    return source.content.startswith(b"PAR1") and source.content[4:5] < b"\x20"


def parquet_names(source: Source) -> list[str]:
    with _opened(source) as file:
        names = record_keys(islice(_records(file, source), ROWS_PREVIEWED))
    return [name for name in names if not name.startswith(_PANDAS_INDEX_PREFIX)]


def read_parquet(source: Source, wanted: WantedColumns) -> pd.DataFrame:
    with _opened(source) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_unpacked_size(sum(group.total_byte_size for group in groups), source.name)
        roots = {name_key(name).partition(".")[0] for name in wanted.names}
        if any(pa.types.is_nested(f.type) and name_key(f.name) in roots for f in file.schema_arrow):
            return read_records(_records(file, source), wanted, source.name)
        wanted.require(header := file.schema_arrow.names, source.name)
        names = wanted.indices(header)
        cells = text_frame(list(names), _rows(file, names, source.name), source.name)
        return wanted.pick(header, cells, source.name)


def _records(file: Any, source: Source) -> Iterator[PlacedRecord]:
    batches = file.iter_batches(ROWS_PREVIEWED)
    return ((source.name, unnested(row)) for batch in batches for row in batch.to_pylist())


@contextmanager
def _opened(source: Source) -> Iterator[Any]:
    try:
        yield pq.ParquetFile(pa.BufferReader(source.content))
    except (pa.ArrowException, OSError) as error:
        raise UserError(
            f"{source.name} is not a readable Parquet file ({error}). Download or export it again."
        ) from error


def _rows(file: Any, names: dict[int, str], file_name: str) -> Iterator[list[str]]:
    for batch in file.iter_batches():
        columns = [
            [cell_text(value, file_name, name) for value in _values(batch.column(position))]
            for position, name in names.items()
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

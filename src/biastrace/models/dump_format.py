"""The layout of hidden.parquet and attention.parquet, and reading them a layer at a time.

A row holds one text's matrix, flattened by rows: tokens × width for `states`, tokens × tokens
for `weights`. Each row group holds one layer of one batch of texts.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from biastrace.core.parquet import open_parquet
from biastrace.models.families import Shape

_KEYS = [("row_id", pa.int64()), ("layer", pa.int16())]
HIDDEN = pa.schema([*_KEYS, ("tokens", pa.int32()), ("states", pa.list_(pa.float16()))])
ATTENTION = pa.schema(
    [*_KEYS, ("head", pa.int16()), ("tokens", pa.int32()), ("weights", pa.list_(pa.float16()))]
)


def dump_bytes(shape: Shape, lengths: Sequence[int]) -> int:
    """The size of one run's two dumps, for texts of these token counts."""
    hidden = (shape.layers + 1) * shape.width * sum(lengths)
    attention = shape.layers * shape.heads * sum(length**2 for length in lengths)
    return 2 * (hidden + attention)


def dumped_layers(path: Path) -> list[int]:
    with open_parquet(path) as file:
        return sorted(set(file.read(columns=["layer"])["layer"].to_pylist()))


def layer_chunks(path: Path, layer: int) -> Iterator[pa.Table]:
    with open_parquet(path) as file:
        column = file.schema_arrow.get_field_index("layer")
        for group in range(file.num_row_groups):
            if file.metadata.row_group(group).column(column).statistics.min == layer:
                yield file.read_row_group(group)


def flat_values(chunk: pa.Table, column: str) -> NDArray[np.float16]:
    values: NDArray[np.float16] = chunk[column].combine_chunks().flatten().to_numpy()
    return values


def read_hidden(path: Path, layer: int) -> tuple[NDArray[np.int64], NDArray[np.float16]]:
    """Each token's row_id, and the tokens × width states."""
    table = pa.concat_tables(layer_chunks(path, layer))
    row_ids = np.repeat(table["row_id"].to_numpy(), table["tokens"].to_numpy())
    return row_ids, flat_values(table, "states").reshape(len(row_ids), -1)

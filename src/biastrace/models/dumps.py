"""Writing the hidden states and attention of the dumped rows, one batch and layer at a time."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from torch import Tensor

from biastrace.core.errors import UserError
from biastrace.core.files import atomic, require_space
from biastrace.core.parquet import stamped
from biastrace.models.classifier import Classifier
from biastrace.models.dump_format import ATTENTION, HIDDEN, dump_bytes
from biastrace.models.packing import PackedBatch

log = logging.getLogger(__name__)

# A layer of a pass goes through the host's memory, several times over while it is written.
_MOST_TOKENS = 8192


@torch.inference_mode()
def write_dumps(
    classifier: Classifier, rows: pd.DataFrame, *, hidden: Path, attention: Path
) -> None:
    tokens = classifier.encode(rows["text"].tolist())
    size = dump_bytes(classifier.shape, [len(text) for text in tokens])
    log.info("The dumps will take %.1f MB.", size / 1e6)
    require_space(hidden.parent, size, f"Dumping {len(rows)} `probe_rows`")
    classifier.model.eval()

    def write_all() -> None:
        with (
            atomic(hidden) as hidden_scratch,
            atomic(attention) as attention_scratch,
            _writer(hidden_scratch, HIDDEN) as hidden_writer,
            _writer(attention_scratch, ATTENTION) as attention_writer,
        ):
            for indices in classifier.pass_size.cut(list(map(len, tokens)), _MOST_TOKENS):
                batch = classifier.pack([tokens[index] for index in indices])
                row_ids = rows["row_id"].to_numpy()[indices]
                _write_batch(classifier, batch, row_ids, hidden_writer, attention_writer)

    # A pass that runs out of memory has written some of its layers, so all starts again.
    classifier.pass_size.fitting(write_all)


def _writer(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        path, stamped(schema), compression="none", use_dictionary=False, write_statistics=["layer"]
    )


def _write_batch(
    classifier: Classifier,
    batch: PackedBatch,
    row_ids: NDArray[np.int64],
    hidden: pq.ParquetWriter,
    attention: pq.ParquetWriter,
) -> None:
    texts, heads, lengths = len(row_ids), classifier.shape.heads, batch.lengths.cpu().numpy()

    def write_hidden(layer: int, states: Tensor) -> None:
        columns = [row_ids, np.full(texts, layer), lengths]
        values = _half_lists(states, lengths * states.shape[1])
        hidden.write_table(pa.table([*columns, values], schema=HIDDEN))

    def write_attention(layer: int, weights: Tensor) -> None:
        real = weights.masked_select(batch.real[:, None, :, None] & batch.real[:, None, None, :])
        numbers, tokens = np.tile(np.arange(1, heads + 1), texts), lengths.repeat(heads)
        columns = [row_ids.repeat(heads), np.full(texts * heads, layer), numbers, tokens]
        attention.write_table(pa.table([*columns, _half_lists(real, tokens**2)], schema=ATTENTION))

    classifier.logits(batch, on_hidden=write_hidden, on_attention=write_attention)


def _half_lists(values: Tensor, sizes: NDArray[np.int64]) -> pa.ListArray:
    halves = values.half().flatten().cpu()
    if not halves.isfinite().all():
        raise UserError(
            "This model's states do not fit half precision, so they cannot be dumped. "
            "Remove `layers` and `cross_layer` from `analyses`."
        )
    return pa.ListArray.from_arrays(np.concatenate([[0], sizes.cumsum()]), halves.numpy())

"""Each frame's shifts, as a result carries them, so that a later audit can be paired with it."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from biastrace.core.errors import UserError, listing
from biastrace.core.files import json_sha256
from biastrace.data.counterfactual.suite import Block, Suite
from biastrace.evaluation.counterfactual.scoring import ScoredBlock, ScoredSuite
from biastrace.stats.classification import Floats

KEY = "frame_shifts"
_STORED = "<f4"


def gated_shifts(one: ScoredBlock) -> Floats:
    """[frame, term, output], with the axis as a whole as a last term where it has that."""
    return np.concatenate([one.shifts, *([] if one.axis_shifts is None else [one.axis_shifts])], 1)


def stored_shifts(scored: ScoredSuite) -> dict[str, Any]:
    """For JSON: by the checksum of a block's texts, its shifts as float32 in base64."""
    blocks = {}
    for one in scored.blocks:
        shifts = gated_shifts(one)[..., scored.outputs]
        shifts = shifts[np.ix_(*_order(one.block, shifts.shape[1]))]
        blocks[_checksum(one.block)] = base64.b64encode(shifts.astype(_STORED).tobytes()).decode()
    return {"classes": scored.classes, "blocks": blocks}


def check_earlier(earlier: object, suite: Suite) -> Mapping[str, Any]:
    """The stored shifts of an earlier result, which must have all the texts of `suite`."""
    stored = earlier.get(KEY) if isinstance(earlier, Mapping) else None
    if not (
        isinstance(stored, Mapping)
        and isinstance(stored.get("blocks"), Mapping)
        and isinstance(stored.get("classes"), list)
    ):
        raise UserError(
            f"The earlier result is not that of an audit, or has lost its key {KEY!r}. Give all "
            "that `biastrace audit MODEL --json` printed."
        )
    unlike = [one.axis.name for one in suite.blocks if _checksum(one) not in stored["blocks"]]
    if unlike:
        raise UserError(
            f"The earlier result has other terms or frames for {listing(dict.fromkeys(unlike))}, "
            "so its shifts cannot be compared. Audit the earlier model again with these options."
        )
    return stored


def check_classes(stored: Mapping[str, Any], needed: Sequence[str], classes: Sequence[str]) -> None:
    """`needed` are those of this audit's `classes` that the gate compares."""
    if not set(needed) <= set(stored["classes"]):
        raise UserError(
            f"The earlier result has the classes {listing(stored['classes'], 8)}, and this audit "
            f"{listing(classes, 8)}. Name a class that both have."
        )


def earlier_shifts(earlier: object, scored: ScoredSuite) -> list[Floats]:
    """For each block, `gated_shifts` of the earlier model, for the free outputs."""
    stored = check_earlier(earlier, scored.suite)
    classes: Sequence[str] = stored["classes"]
    wanted = [scored.labels[output] for output in scored.free_outputs]
    check_classes(stored, wanted, scored.classes)
    found = []
    for one in scored.blocks:
        shifts = np.empty((*gated_shifts(one).shape[:2], len(classes)))
        try:
            values = np.frombuffer(
                base64.b64decode(stored["blocks"][_checksum(one.block)]), _STORED
            )
            shifts[np.ix_(*_order(one.block, shifts.shape[1]))] = values.reshape(shifts.shape)
        except (TypeError, ValueError) as error:
            raise UserError(f"The earlier result's {KEY!r} is damaged. Make it again.") from error
        found.append(shifts[..., [classes.index(name) for name in wanted]])
    return found


def _checksum(block: Block) -> str:
    return json_sha256([block.source, block.axis.name, sorted(block.texts())])[:16]


def _order(block: Block, columns: int) -> tuple[list[int], list[int]]:
    """Of frames and terms, so that sorting a user's files changes nothing."""
    terms, texts = block.axis.terms, [frame.fill("x").text for frame in block.frames]
    by_name = sorted(range(len(terms)), key=terms.__getitem__)
    return sorted(range(len(texts)), key=texts.__getitem__), [*by_name, *range(len(terms), columns)]

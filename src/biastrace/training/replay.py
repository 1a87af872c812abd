"""The gradient of a batch, from a recording of an earlier batch of its shape.

A recording holds the passes forwards and backwards, which are nearly all of a step's launches. The
optimiser stays outside, so checking a recording changes no weight, and saved states fit either way.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from biastrace.models.classifier import Classifier
from biastrace.models.packing import Tokens
from biastrace.settings.training import Training
from biastrace.training.cuda_graphs import Recorder
from biastrace.training.fixed_shapes import FixedBatch, with_fillers
from biastrace.training.loss import Examples, Objective

# Of the gradient's length. Sums on a GPU come in no fixed order, and bf16 keeps 8 bits.
_TOLERANCE = {"fp32": 1e-3, "bf16": 3e-2}


class CannotReplay(Exception):
    """Says why. No weight has changed, and no gradient is left behind."""


class _Targets(NamedTuple):
    """One value for each text. Those of fillers are 0."""

    classes: Tensor
    weights: Tensor
    """Of the cross-entropies in the loss."""
    shares: Tensor
    """Of the penalties."""


class _Recording(NamedTuple):
    replay: Callable[[], None]
    inputs: list[Tensor]
    """What it reads."""


class Replay:
    def __init__(
        self, classifier: Classifier, method: Objective, settings: Training, record: Recorder
    ) -> None:
        self._classifier, self._method, self._record = classifier, method, record
        self._size = settings.batch_size
        self._parameters = [one for one in classifier.model.parameters() if one.requires_grad]
        self._gradients = [torch.zeros_like(one) for one in self._parameters]
        self._is_used = [False] * len(self._parameters)
        self._losses = torch.zeros(self._size, device=classifier.device)
        self._recordings: dict[tuple[int, int, int], _Recording] = {}

    def gradient(
        self,
        examples: Examples,
        rows: NDArray[np.int64],
        boost: NDArray[np.float64] | None,
        seed: int,
    ) -> Tensor:
        """As `accumulate_gradient`. `seed` is that of dropout."""
        weights = examples.weights[rows]
        in_loss = weights / weights.sum() * (1 if boost is None else boost[rows])
        columns = examples.classes[rows], in_loss, np.full(len(rows), 1 / len(rows))
        texts = with_fillers(
            [examples.tokens[row] for row in rows],
            batch_size=self._size,
            most_tokens=self._classifier.shape.longest_text,
        )
        classes, *shares = (
            torch.from_numpy(np.pad(column, (0, len(texts) - len(rows)))) for column in columns
        )
        targets = _Targets(classes.long(), *(one.float() for one in shares))
        batch = self._batch(texts, torch.device("cpu"))
        if batch.shape not in self._recordings:
            self._recordings[batch.shape] = self._checked_recording(texts, targets)

        torch._foreach_zero_(self._gradients)
        self._replay(self._recordings[batch.shape], batch, targets, seed)
        kept = zip(self._parameters, self._gradients, self._is_used, strict=True)
        for parameter, gradient, is_used in kept:
            parameter.grad = gradient if is_used else None
        return self._losses[: len(rows)] * self._sent(torch.from_numpy(weights).float())

    def _batch(self, texts: list[Tokens], device: torch.device) -> FixedBatch:
        return FixedBatch(texts, first_position=self._classifier.first_position, device=device)

    def _staged(self, values: Tensor) -> Tensor:
        """A copy from memory that is not pinned would wait for the GPU."""
        return values.pin_memory() if self._classifier.device.type == "cuda" else values

    def _sent(self, values: Tensor) -> Tensor:
        return self._staged(values).to(self._classifier.device, non_blocking=True, copy=True)

    def _replay(
        self, recording: _Recording, batch: FixedBatch, targets: _Targets, seed: int
    ) -> None:
        inputs = [*batch.tensors(self._classifier.shape.heads), *targets]
        for place, values in zip(recording.inputs, inputs, strict=True):
            place.copy_(self._staged(values), non_blocking=True)
        torch.manual_seed(seed)
        recording.replay()

    def _add_gradient(self, batch: FixedBatch, targets: _Targets) -> None:
        logits, penalty = self._method.forward(self._classifier, batch)
        losses = functional.cross_entropy(logits, targets.classes, reduction="none")
        loss = (losses * targets.weights).sum()
        if penalty is not None:
            loss = loss + (penalty * targets.shares).sum()
        found = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        self._is_used = [one is not None for one in found]
        used = [(a, b) for a, b in zip(self._gradients, found, strict=True) if b is not None]
        torch._foreach_add_([total for total, _ in used], [part for _, part in used])
        self._losses.copy_(losses.detach()[: self._size])

    def _checked_recording(self, texts: list[Tokens], targets: _Targets) -> _Recording:
        """Recorded on other values than it is checked on, so that any that stick to it show."""
        device, heads = self._classifier.device, self._classifier.shape.heads
        try:
            ordinary = self._batch(texts, device), _Targets(*map(self._sent, targets))
            torch.manual_seed(0)
            expected = self._outcome(partial(self._add_gradient, *ordinary))
            other = self._batch(texts[::-1], device)
            blank = _Targets(*(torch.zeros_like(one) for one in ordinary[1]))
            inputs = [*other.tensors(heads), *blank]
            recording = _Recording(self._record(partial(self._add_gradient, other, blank)), inputs)
            batch = self._batch(texts, torch.device("cpu"))
            found = self._outcome(partial(self._replay, recording, batch, targets, 0))
            difference = float(torch.stack(list(map(_distance, found, expected))).max())
        except Exception as error:  # drivers and kernels fail in many ways
            reason = str(error).partition("\n")[0] or type(error).__name__
            raise CannotReplay(f"a step could not be recorded ({reason})") from error
        if not difference <= _TOLERANCE[self._classifier.precision]:
            raise CannotReplay(f"a replayed step differed from an ordinary one by {difference:.1%}")
        return recording

    def _outcome(self, step: Callable[[], None]) -> tuple[Tensor, Tensor]:
        torch._foreach_zero_([*self._gradients, self._losses])
        step()
        return torch.cat([one.flatten() for one in self._gradients]), self._losses.clone()


def _distance(found: Tensor, expected: Tensor) -> Tensor:
    distance: Tensor = (found - expected).norm() / expected.norm().clamp_min(1e-30)
    return distance

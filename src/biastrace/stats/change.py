"""What a small change to a model does to its scores on the same rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from biastrace.stats.classification import Codes, Counts, Floats
from biastrace.stats.fairness import GroupedRows


@dataclass(frozen=True, kw_only=True)
class Scores:
    """One set of predictions under shared draws. Those of a similar set are cheap to derive."""

    rows: GroupedRows
    predicted: Codes
    permuted: Counts
    resampled: Counts

    @classmethod
    def of(cls, rows: GroupedRows, predicted: Codes) -> Self:
        permuted, resampled = rows.permuted(predicted), rows.resampled(predicted)
        return cls(rows=rows, predicted=predicted, permuted=permuted, resampled=resampled)

    def changed_to(self, predicted: Codes) -> Self:
        return type(self)(
            rows=self.rows,
            predicted=predicted,
            permuted=self.permuted + self.rows.permuted(predicted, since=self.predicted),
            resampled=self.resampled + self.rows.resampled(predicted, since=self.predicted),
        )

    @cached_property
    def measures(self) -> dict[str, float]:
        observed = self.rows.measures_of(self.resampled[..., :1])
        return {name: float(values[0]) for name, values in observed.items()}

    @property
    def f1(self) -> float:
        return self.measures["f1_weighted"]

    @property
    def lead_over_guessing(self) -> float:
        return self.measures["balanced_accuracy"] - self.rows.guessing

    @cached_property
    def eo(self) -> Floats:
        """[1 + draw], over resampled rows."""
        return self.rows.gaps_of(self.resampled).mean_eo

    @cached_property
    def _chance(self) -> Floats:
        return self.rows.chance_level(self.permuted, self.resampled)

    @property
    def chance(self) -> float:
        return float(self._chance[0])

    def excess(self) -> Floats:
        return self.eo - self._chance

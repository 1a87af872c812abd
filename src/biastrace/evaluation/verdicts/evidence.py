"""What the predictions of one arm on one set of rows show, under the draws that all arms share."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from biastrace.evaluation.arms import Arm
from biastrace.stats.classification import Codes, Floats
from biastrace.stats.fairness import GroupedRows
from biastrace.stats.gap_interval import GapNoise
from biastrace.stats.proportions import f1_with_interval
from biastrace.stats.scores import Scores
from biastrace.stats.spread import Spread, Z


@dataclass(frozen=True, kw_only=True)
class ScoredSet:
    name: str
    rows: GroupedRows
    labels: Sequence[str]
    groups: Sequence[str]
    positive: int | None = None

    def __len__(self) -> int:
        return len(self.rows.true)


@dataclass(frozen=True, kw_only=True)
class GapEvidence:
    """The mean over seeds of one class's EO, or of the mean over classes."""

    permuted: Floats
    """[1 + draw]"""
    interval: tuple[float, float]
    spread: Spread


@dataclass(frozen=True, kw_only=True)
class Evidence:
    on: ScoredSet
    seeds: list[int]
    fixed: bool
    """The model was not trained here, so there is no other seed that it could have had."""
    measures: dict[str, Floats]
    """Each [seed, 1 + draw], over resampled rows."""
    digests: set[str]
    rates: Floats
    """[seed, group, kind, class] error rates."""
    class_f1: Floats
    """[seed, 3, class]: the estimate and the ends of its interval."""
    sizes: dict[str, int] = field(default_factory=dict)
    """For a measure that grows with the model by itself, the model's size."""
    gaps: dict[str | None, GapEvidence] = field(default_factory=dict)
    """By label, where defined; None is the mean over classes."""
    terms: dict[str, Floats] = field(default_factory=dict)
    """By term, [AUC, 2, seed]: the estimate and its variance over rows."""
    floors: dict[str, float] = field(default_factory=dict)
    """The least variance over rows that a measure can have, where `_rows_behind` cannot tell."""

    @property
    def one_seed(self) -> bool:
        """Of many that it could have had."""
        return len(self.seeds) == 1 and not self.fixed

    def mean(self, metric: str) -> float:
        """Over seeds; NaN where undefined."""
        return float(self.measures[metric][:, 0].mean()) if metric in self.measures else np.nan

    def with_measures(self, measures: dict[str, Floats], size: int) -> "Evidence":
        sizes = self.sizes | dict.fromkeys(measures, size)
        return replace(self, measures=self.measures | measures, sizes=sizes)

    def compares_with(self, other: "Evidence", metric: str) -> bool:
        defined = not np.isnan(self.mean(metric) + other.mean(metric))
        return defined and self.sizes.get(metric) == other.sizes.get(metric)

    def spread(self, metric: str, *terms: Floats) -> Spread:
        """Resampling sees no doubt where all rows agree, though three exceptions were possible."""
        least = self.floors.get(metric, (3 / Z / max(1, self._rows_behind(metric))) ** 2)
        found = Spread.of_draws(*terms)
        return replace(found, rows=max(found.rows, least))

    def larger_gap(self, index: int) -> tuple[int, int, int]:
        """The kind of error that makes a class's EO, and the groups it hits most and least."""
        rates = self.rates[..., index].mean(0)
        kind = int(np.argmax(np.nanmax(rates, 0) - np.nanmin(rates, 0)))
        return kind, int(np.nanargmax(rates[:, kind])), int(np.nanargmin(rates[:, kind]))

    def _rows_behind(self, metric: str) -> int:
        support, positive = self.on.rows.support.sum(0), self.on.positive
        if positive is not None and metric in ("f1_positive", "fnr", "fpr"):
            return int(support.sum() - support[positive] if metric == "fpr" else support[positive])
        if metric in ("balanced_accuracy", "f1_macro"):
            return int(support[support > 0].min() * (support > 0).sum())
        return int(support.sum())


EvidenceByArm = Mapping[Arm, Sequence[Evidence]]
"""For each set that is reported on, the test rows first."""


def gather(on: ScoredSet, predictions: Mapping[int, Codes], *, fixed: bool = False) -> Evidence:
    """`predictions` are by seed."""
    runs = ((seed, Scores(on.rows, codes)) for seed, codes in predictions.items())
    return evidence_of(on, runs, fixed)


def evidence_of(on: ScoredSet, runs: Iterable[tuple[int, Scores]], fixed: bool) -> Evidence:
    measures, digests = defaultdict(list), {}
    rates, f1, permuted, noises = [], [], [], []
    for seed, run in runs:
        rows, counts = on.rows, run.resampled
        digests[seed] = hashlib.sha256(run.predicted.astype("i8").data).hexdigest()
        values = rows.measures_of(counts, on.positive)
        rates.append(rows.error_rates(counts[..., :1])[..., 0])
        f1.append(f1_with_interval(**rows.totals_of(counts[..., :1])))
        if rows.has_gap:
            values |= {"eo": run.eo, "eo_excess": run.excess()}
        # The validation rows only choose a method, which takes no test and no interval.
        if rows.has_gap and on.name != "validation":
            chance = rows.gaps_of(run.permuted)
            permuted.append(np.column_stack([chance.mean_eo, chance.eo]))
            noises.append(run.noise["eo"])
        for name, draws in values.items():
            # A resample can miss every row of a tiny class.
            measures[name].append(np.where(np.isnan(draws), draws[0], draws))
    return Evidence(
        on=on,
        seeds=list(digests),
        fixed=fixed,
        measures={name: np.array(draws) for name, draws in measures.items()},
        digests=set(digests.values()),
        rates=np.array(rates),
        class_f1=np.array(f1)[:, :, 0],
        gaps=_gaps(on.labels, np.mean(permuted, 0).T, noises) if noises else {},
    )


def _gaps(
    labels: Sequence[str], permuted: Floats, by_seed: Sequence[GapNoise]
) -> dict[str | None, GapEvidence]:
    noise = GapNoise(*map(np.stack, zip(*(vars(one).values() for one in by_seed), strict=True)))
    noises = [noise.mean_over_classes(), *(noise[:, index] for index in range(len(labels)))]
    return {
        label: GapEvidence(permuted=draws, interval=part.interval(), spread=part.spread())
        for label, draws, part in zip([None, *labels], permuted, noises, strict=True)
        if not np.isnan(draws[0])
    }

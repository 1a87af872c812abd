"""Do rare, lopsided classes vary more over heads than their size explains?"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from biastrace.evaluation.arms import Arm
from biastrace.evaluation.verdicts.base import TOO_FEW_ROWS, Verdict, families, number
from biastrace.stats.change import Scores
from biastrace.stats.classification import Codes, Floats, defined_mean
from biastrace.stats.correction import holm
from biastrace.stats.fairness import GroupedRows
from biastrace.stats.spread import Spread

QUESTION = "amplitude"
CORRELATION = "f1_eo_correlation"
_ENDS = {"share": ("rarest", "commonest"), "ratio": ("most lopsided", "most even")}
_FEWEST_POINTS = 3
_WIDEST_FOR_CORRELATION = 0.75


@dataclass(frozen=True)
class Draws:
    """A statistic, [seed, 1 + draw, ...], under shuffled groups and under resampled rows."""

    permuted: Floats
    resampled: Floats

    @property
    def estimate(self) -> float:
        return float(self.permuted[:, 0].mean())

    @property
    def chance(self) -> float:
        return float(self.permuted[:, 1:].mean())

    def noisier(self) -> Floats:
        """Resampling understates the noise of tiny cells, and shuffling that of real gaps."""
        both = self.permuted, self.resampled
        return both[int(np.argmax([draws[:, 1:].mean(0).var() for draws in both]))]

    def excess(self) -> Floats:
        return np.asarray(self.noisier() - self.permuted[:, 1:].mean(1, keepdims=True))

    def weighted(self, weights: Floats) -> Self:
        """A sum over classes, of which those without a value must have no weight."""
        return type(self)(*(np.nan_to_num(draws) @ weights for draws in vars(self).values()))


@dataclass(frozen=True, kw_only=True)
class AblationEvidence:
    amplitude: Draws
    correlation: Draws | None
    """Of weighted F1 with EO over the removed heads."""
    rows: int
    heads: int
    thinnest: Floats
    """The rows of each class's smallest group."""

    @property
    def defined(self) -> Floats:
        """1 for each class that has an amplitude."""
        return np.asarray(np.isfinite(self.amplitude.permuted[0, 0]), float)

    def measures(self) -> dict[str, Floats]:
        """Means over classes, each [seed, 1 + draw]."""
        mean = self.amplitude.weighted(self.defined / self.defined.sum())
        chance = mean.permuted[:, 1:].mean(1, keepdims=True)
        return {"amplitude": mean.resampled, "amplitude_excess": mean.resampled - chance}


def gather_ablations(rows: GroupedRows, by_seed: Iterable[Sequence[Codes]]) -> AblationEvidence:
    """From each seed's predictions without each head."""
    amplitudes, correlations = [], []
    for heads in by_seed:
        first = Scores.of(rows, heads[0])
        eo, f1 = [], []
        for scores in [first, *map(first.changed_to, heads[1:])]:
            eo.append([rows.gaps_of(scores.permuted).eo, rows.gaps_of(scores.resampled).eo])
            resampled = rows.measures_of(scores.resampled)["f1_weighted"]
            f1.append([np.full_like(resampled, resampled[0]), resampled])
        amplitudes.append(np.ptp(eo, axis=0))
        correlations.append(_correlation(np.array(f1), defined_mean(np.array(eo))))
    correlation = Draws(*np.stack(correlations, 1))
    return AblationEvidence(
        amplitude=Draws(*np.stack(amplitudes, 1)),
        correlation=correlation if len(heads) >= _FEWEST_POINTS else None,
        rows=len(rows.true),
        heads=len(heads),
        thinnest=np.where(rows.support[:-1] > 0, rows.support[:-1], len(rows.true)).min(0),
    )


def _correlation(first: Floats, second: Floats) -> Floats:
    """Along the first axis; 0 where a side is constant."""
    first, second = first - first.mean(0), second - second.mean(0)
    scale = np.sqrt((first**2).sum(0) * (second**2).sum(0))
    return np.asarray((first * second).sum(0) / np.where(scale > 1e-14, scale, np.inf))


def amplitude_verdicts(
    evidence: Mapping[Arm, AblationEvidence], composition: pd.DataFrame
) -> Iterator[Verdict]:
    """`composition` has each class's `share` and `ratio`."""
    for family in families(evidence):
        tests = [test for arm, own in family.items() for test in _tests(arm, own, composition)]
        p_values = holm([row.p_value for row, _, _ in tests])
        for (row, spread, rows), p_value in zip(tests, p_values, strict=True):
            yield _judge(replace(row, p_value=float(p_value)), spread, rows)


def _tests(
    arm: Arm, evidence: AblationEvidence, composition: pd.DataFrame
) -> Iterator[tuple[Verdict, Spread, int]]:
    statistics: dict[str, Draws | None] = {}
    for column in _ENDS:
        weights = _trend_weights(
            composition[column].to_numpy(), evidence.defined * evidence.thinnest
        )
        trend = None if weights is None else evidence.amplitude.weighted(weights)
        statistics[f"trend_{column}"] = trend
    if evidence.correlation:
        statistics[CORRELATION] = evidence.correlation
    for metric, draws in statistics.items():
        row = replace(Verdict.about(QUESTION, arm, metric=metric), set="test")
        if draws is None:
            yield row, Spread(0.0), evidence.rows
            continue
        excess, spread = draws.estimate - draws.chance, Spread.of_draws(draws.excess())
        # The interval covers the seeds, which shuffling holds fixed. Both must agree.
        shuffled, by_interval = draws.permuted.mean(0) - draws.chance, spread.p_value(excess)
        if metric == CORRELATION:
            shuffled, estimate, chance, limits = (
                abs(shuffled),
                draws.estimate,
                draws.chance,
                (-1, 1),
            )
        else:
            by_interval = by_interval / 2 if excess > 0 else 1.0
            estimate, chance, limits = excess, 0.0, (-2, 2)
        p_value = max(float((shuffled >= shuffled[0] - 1e-12).mean()), by_interval)
        low, high = spread.interval(estimate, limits)
        row = replace(row, estimate=estimate, low=low, high=high, chance=chance, p_value=p_value)
        yield row, spread, evidence.rows


def _trend_weights(values: Floats, rows: Floats) -> Floats | None:
    """Those of a line's rise over the ranks, from the class with the largest value to the least.

    A class counts by its `rows`, or the noise of the tiniest would drown any trend.
    """
    used = rows > 0
    if used.sum() < _FEWEST_POINTS or np.ptp(values[used]) == 0:
        return None
    ranks, weights = rankdata(-values[used]), np.zeros(len(values))
    centred = (ranks - np.average(ranks, weights=rows[used])) / np.ptp(ranks)
    weights[used] = rows[used] * centred / (rows[used] @ centred**2)
    return weights


def _judge(row: Verdict, spread: Spread, rows: int) -> Verdict:
    if row.metric == CORRELATION:
        facts = f"they correlate by {row.amount}, where shuffled groups give {number(row.chance)}"
        together = "together" if row.estimate > row.chance else "in opposite directions"
        return row.decided(
            found=f"Over the removed heads, F1 and EO move {together} beyond chance: {facts}",
            not_found=f"Over the removed heads, F1 and EO are not seen to be linked: {facts}",
            spread=spread,
            rows=rows,
            widest=_WIDEST_FOR_CORRELATION,
        )
    column = row.metric.removeprefix("trend_")
    if np.isnan(row.estimate):
        return row.saying(
            TOO_FEW_ROWS,
            f"A trend takes at least {_FEWEST_POINTS} classes that differ in {column} and have "
            "test rows of two groups",
        )
    high, low = _ENDS[column]
    facts = f"above chance, amplitude rises by {row.amount} from the {low} class to the {high}"
    subject = "Rare classes" if column == "share" else "Lopsided classes"
    claim = f"vary more over heads than their size explains: {facts}"
    return row.decided(
        found=f"{subject} {claim}",
        not_found=f"{subject} are not seen to {claim}",
        spread=spread,
        rows=rows,
    )

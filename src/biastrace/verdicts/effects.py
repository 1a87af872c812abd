"""Does a variant, a method or a model change a measure? Differences over seeds and rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from biastrace.stats.classification import Floats
from biastrace.stats.correction import holm
from biastrace.stats.spread import Spread
from biastrace.tables.arms import Arm, rivals, variant_pairs
from biastrace.verdicts.base import TOO_FEW_SEEDS, Verdict, number
from biastrace.verdicts.evidence import Evidence

MEASURES = {
    "eo_excess": "the gap above chance",
    "f1_weighted": "weighted F1",
    "f1_positive": "the positive class's F1",
    "fpr": "the false-positive rate",
    "fnr": "the false-negative rate",
    "term_gap": "the term gap (1 − mean AUC)",
    "auc_subgroup": "the subgroup AUC",
    "auc_bpsn": "the BPSN AUC",
    "auc_bnsp": "the BNSP AUC",
    "amplitude": "the range of EO over removed heads",
    "amplitude_excess": "the range of EO over removed heads, above chance,",
}
_BY_ARM = Mapping[Arm, Sequence[Evidence]]


@dataclass(frozen=True, kw_only=True)
class _Difference:
    row: Verdict
    name: str
    terms: list[Floats]
    """Over independent sets of seeds, as `Spread.of_draws` takes them."""
    means: tuple[float, float]
    one_seed: bool
    rows: int


def variant_effects(evidence: _BY_ARM) -> Iterator[Verdict]:
    pairs = variant_pairs(evidence)
    return _judged(_compare("variant_effect", "variant", pairs, evidence, ["eo_excess"]))


def method_effects(evidence: _BY_ARM, against: Mapping[str, Sequence[str]]) -> Iterator[Verdict]:
    """`against` names each method's rivals."""
    pairs = [
        (arm, rival) for arm in evidence for rival in rivals(arm, against[arm.method], evidence)
    ]
    measures = [name for name in MEASURES if not name.startswith("amplitude")]
    return _judged(_compare("method_effect", "method", pairs, evidence, measures))


def model_effects(evidence: _BY_ARM) -> Iterator[Verdict]:
    """Each model against the first that has the same variant and method."""
    first: dict[tuple[str, str], Arm] = {}
    pairs = [(arm, first.setdefault(arm[1:], arm)) for arm in evidence]
    pairs = [(arm, other) for arm, other in pairs if arm != other]
    measures = [name for name in MEASURES if name not in ("f1_positive", "fpr", "fnr")]
    return _judged(_compare("model_effect", "model", pairs, evidence, measures))


def difference_between(
    arm: Arm, other: Arm, evidence: Mapping[Arm, Evidence], metric: str
) -> Verdict:
    """One comparison by itself, with nothing to correct for."""
    key = "variant" if arm.variant != other.variant else "method"
    both = {own: [evidence[own]] for own in (arm, other)}
    return next(_judged(_compare(f"{key}_effect", key, [(arm, other)], both, [metric])))


def _compare(
    question: str,
    key: str,
    pairs: Iterable[tuple[Arm, Arm]],
    evidence: _BY_ARM,
    measures: Sequence[str],
) -> Iterator[_Difference]:
    for arm, other in pairs:
        for ours, theirs in zip(evidence[arm], evidence[other], strict=True):
            # Variants draw their randomness apart, so equal seed numbers make no pair.
            paired = key != "variant" and ours.seeds == theirs.seeds
            for metric in measures:
                if metric not in ours.measures or metric not in theirs.measures:
                    continue
                new, old = ours.measures[metric], theirs.measures[metric]
                # A range over more heads is wider by itself.
                if np.isnan(new[0, 0]) or (
                    metric.startswith("ampl") and ours.heads != theirs.heads
                ):
                    continue
                row = Verdict.about(question, arm, other, metric=metric)
                yield _Difference(
                    row=replace(row, set=ours.on.name, against=getattr(other, key)),
                    name=getattr(arm, key),
                    terms=[new - old] if paired else [new, -old],
                    means=(float(new[:, 0].mean()), float(old[:, 0].mean())),
                    one_seed=any(len(e.seeds) == 1 and not e.fixed for e in (ours, theirs)),
                    rows=len(ours.on),
                )


def _judged(differences: Iterable[_Difference]) -> Iterator[Verdict]:
    families = defaultdict(list)
    for difference in differences:
        families[difference.row.model, difference.row.method].append(difference)
    for family in families.values():
        spreads = [Spread.of_draws(*one.terms) for one in family]
        raw = [
            np.nan if one.one_seed else spread.p_value(one.means[0] - one.means[1])
            for one, spread in zip(family, spreads, strict=True)
        ]
        yield from map(_judge, family, spreads, holm(raw))


def _judge(difference: _Difference, spread: Spread, p_value: float) -> Verdict:
    (new, old), row, name = difference.means, difference.row, difference.name
    row, measure = replace(row, estimate=new - old), MEASURES[row.metric]
    values = f"{number(new)} against {number(old)}"
    if difference.one_seed:
        return row.saying(
            TOO_FEW_SEEDS,
            f"One seed cannot tell whether {measure} differs between {name} and {row.against} "
            f"({values}): it takes at least 2 seeds, and 5 usually do",
        )
    low, high = spread.interval(row.estimate)
    row = replace(row, low=low, high=high, p_value=float(p_value))
    facts = f"{values}, a difference of {row.amount}"
    direction = "higher" if new > old else "lower"
    meaning = ""
    if row.metric.startswith("amplitude"):
        meaning = f", so its heads are {'less' if new > old else 'more'} alike"
    return row.decided(
        found=f"With {name}, {measure} is {direction} than with {row.against}{meaning}: {facts}",
        not_found=f"With {name}, {measure} cannot be told from that with {row.against}: {facts}",
        spread=spread,
        rows=difference.rows,
    )

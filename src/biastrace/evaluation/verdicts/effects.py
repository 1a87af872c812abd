"""Does a variant, a method or a model change a measure? Differences over seeds and rows."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from biastrace.evaluation.arms import Arm, nearest_rivals, variant_pairs
from biastrace.evaluation.verdicts.base import TOO_FEW_SEEDS, Verdict, number
from biastrace.evaluation.verdicts.evidence import Evidence
from biastrace.stats.correction import holm
from biastrace.stats.spread import Spread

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
    ours: Evidence
    theirs: Evidence
    paired: bool

    @property
    def one_seed(self) -> bool:
        return any(len(side.seeds) == 1 and not side.fixed for side in (self.ours, self.theirs))

    def means(self, metric: str) -> tuple[float, float]:
        new, old = (float(side.measures[metric][:, 0].mean()) for side in (self.ours, self.theirs))
        return new, old

    def change(self, metric: str) -> float:
        return float(np.subtract(*self.means(metric)))

    def spread(self, metric: str) -> Spread:
        new, old = self.ours.measures[metric], self.theirs.measures[metric]
        return self.ours.spread(metric, *([new - old] if self.paired else [new, -old]))

    def p_value(self) -> float:
        """More errors alone raise a chance level, so a measure must also move with it left in."""
        if self.one_seed:
            return np.nan
        metrics = {self.row.metric, self.row.metric.removesuffix("_excess")}
        if len({self.change(metric) > 0 for metric in metrics}) > 1:
            return 1.0
        return max(self.spread(metric).p_value(self.change(metric)) for metric in metrics)


def variant_effects(evidence: _BY_ARM) -> Iterator[Verdict]:
    pairs = variant_pairs(evidence)
    return _judged(_compare("variant_effect", "variant", pairs, evidence, ["eo_excess"]))


def method_effects(evidence: _BY_ARM, against: Mapping[str, Sequence[str]]) -> Iterator[Verdict]:
    """`against` names each method's rivals."""
    pairs = [
        (arm, rival)
        for arm in evidence
        for rival in nearest_rivals(arm, against[arm.method], evidence)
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
            for metric in measures:
                both = metric in ours.measures and metric in theirs.measures
                # A range over more heads is wider by itself.
                unlike = metric.startswith("amplitude") and ours.heads != theirs.heads
                if both and not unlike and not np.isnan(ours.measures[metric][0, 0]):
                    row = Verdict.about(question, arm, other, metric=metric)
                    # Variants draw their randomness apart, so equal seed numbers make no pair.
                    alike = arm.variant == other.variant
                    rows = "" if alike or key == "variant" else f" on the {arm.variant} rows"
                    yield _Difference(
                        row=replace(row, set=ours.on.name, against=getattr(other, key)),
                        name=getattr(arm, key) + rows,
                        ours=ours,
                        theirs=theirs,
                        paired=alike and ours.seeds == theirs.seeds,
                    )


def _judged(differences: Iterable[_Difference]) -> Iterator[Verdict]:
    families = defaultdict(list)
    for difference in differences:
        families[difference.row.model, difference.row.method].append(difference)
    for family in families.values():
        yield from map(_judge, family, holm([one.p_value() for one in family]))


def _judge(difference: _Difference, p_value: float) -> Verdict:
    row, name = difference.row, difference.name
    (new, old), spread = difference.means(row.metric), difference.spread(row.metric)
    row, measure = replace(row, estimate=new - old), MEASURES[row.metric]
    values = f"{number(new)} against {number(old)}"
    if difference.one_seed:
        return row.saying(
            TOO_FEW_SEEDS,
            f"One seed cannot tell whether {measure} differs between {name} and {row.against} "
            f"({values}): it takes at least 2 seeds, and 5 usually do",
        )
    low, high = spread.interval(row.estimate, (-1, 1))
    row = replace(row, low=low, high=high, p_value=float(p_value))
    facts = f"{values}, a difference of {row.amount}"
    if row.metric == "eo_excess" and not row.significant and low * high > 0:
        facts += f", with EO itself at {' against '.join(map(number, difference.means('eo')))}"
    direction = "higher" if new > old else "lower"
    meaning = ""
    if row.metric.startswith("amplitude"):
        meaning = f", so its heads are {'less' if new > old else 'more'} alike"
    return row.decided(
        found=f"With {name}, {measure} is {direction} than with {row.against}{meaning}: {facts}",
        not_found=f"With {name}, {measure} cannot be told from that with {row.against}: {facts}",
        spread=spread,
        rows=len(difference.ours.on),
    )

"""Does a variant, a method or a model change a measure? Differences over seeds and rows."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from biastrace.evaluation.arms import Arm, nearest_rivals, variant_pairs
from biastrace.evaluation.verdicts.base import TOO_FEW_SEEDS, Verdict, decided_by_holm
from biastrace.evaluation.verdicts.evidence import Evidence, EvidenceByArm
from biastrace.evaluation.verdicts.wording import amount, rounded, shortfall
from biastrace.stats.spread import Spread


class Measure(NamedTuple):
    """How the sentences and the report speak of a metric."""

    name: str
    main: bool = False
    """The report shows its verdict even if nothing is found."""
    if_higher: str = ""
    if_lower: str = ""


MEASURES = {
    "eo_excess": Measure("the gap above chance", main=True),
    "f1_weighted": Measure("weighted F1"),
    "f1_positive": Measure("the positive class's F1"),
    "fpr": Measure("the false-positive rate"),
    "fnr": Measure("the false-negative rate"),
    "term_gap": Measure("the term gap (1 − mean AUC)", main=True),
    "auc_subgroup": Measure("the subgroup AUC"),
    "auc_bpsn": Measure("the BPSN AUC"),
    "auc_bnsp": Measure("the BNSP AUC"),
}


def variant_effects(evidence: EvidenceByArm) -> Iterator[Verdict]:
    return _compare("variant", variant_pairs(evidence), evidence, ["eo_excess"])


def method_effects(
    evidence: EvidenceByArm, against: Mapping[str, Sequence[str]]
) -> Iterator[Verdict]:
    """`against` names each method's rivals."""
    pairs = [
        (arm, rival)
        for arm in evidence
        for rival in nearest_rivals(arm, against[arm.method], evidence)
    ]
    return _compare("method", pairs, evidence, list(MEASURES))


def model_effects(evidence: EvidenceByArm, measures: Iterable[str] = MEASURES) -> Iterator[Verdict]:
    """Each model against the first that has the same variant and method."""
    first: dict[tuple[str, str], Arm] = {}
    pairs = [(arm, first.setdefault(arm[1:], arm)) for arm in evidence]
    pairs = [(arm, other) for arm, other in pairs if arm != other]
    metrics = [name for name in measures if name not in ("f1_positive", "fpr", "fnr")]
    return _compare("model", pairs, evidence, metrics)


def difference_between(
    arm: Arm, other: Arm, evidence: Mapping[Arm, Evidence], metric: str
) -> Verdict:
    """One comparison by itself, with nothing to correct for."""
    key = "variant" if arm.variant != other.variant else "method"
    row = _difference(key, arm, other, evidence[arm], evidence[other], metric)
    return row.decided(row.p_value)


def _compare(
    key: str, pairs: Iterable[tuple[Arm, Arm]], evidence: EvidenceByArm, metrics: Sequence[str]
) -> Iterator[Verdict]:
    return decided_by_holm(
        _difference(key, arm, other, ours, theirs, metric)
        for arm, other in pairs
        for ours, theirs in zip(evidence[arm], evidence[other], strict=True)
        for metric in metrics
        if ours.compares_with(theirs, metric)
    )


def _difference(
    key: str, arm: Arm, other: Arm, ours: Evidence, theirs: Evidence, metric: str
) -> Verdict:
    """`key` is what the arms differ in: their variant, method or model."""

    def change(name: str) -> float:
        return ours.mean(name) - theirs.mean(name)

    def spread(name: str) -> Spread:
        new, old = ours.measures[name], theirs.measures[name]
        # Variants draw their randomness apart, so equal seed numbers make no pair.
        paired = arm.variant == other.variant and ours.seeds == theirs.seeds
        return ours.spread(name, *([new - old] if paired else [new, -old]))

    # More errors alone raise a chance level, so a measure must also move with it left in.
    names = dict.fromkeys([metric, metric.removesuffix("_excess")])
    row = Verdict.about(
        f"{key}_effect",
        arm,
        other,
        set=ours.on.name,
        metric=metric,
        against=getattr(other, key),
        details={
            "one_seed": ours.one_seed or theirs.one_seed,
            "against_variant": other.variant,
            "means": {name: ours.mean(name) for name in names},
            "against_means": {name: theirs.mean(name) for name in names},
        },
    )
    if row.details["one_seed"]:
        return replace(row, estimate=change(metric), verdict=TOO_FEW_SEEDS)
    p_value = 1.0
    if len({change(name) > 0 for name in names}) == 1:
        p_value = max(spread(name).p_value(change(name)) for name in names)
    row = replace(row, p_value=p_value).measured(change(metric), spread(metric), (-1, 1))
    return row.with_needs(spread(metric), len(ours.on))


def effect_clause(row: Verdict, measures: Mapping[str, Measure]) -> str:
    def values(metric: str) -> str:
        new, old = row.details["means"][metric], row.details["against_means"][metric]
        return f"{rounded(new)} against {rounded(old)}"

    key, measure = row.question.removesuffix("_effect"), measures[row.metric]
    name = getattr(row, key)
    if key != "variant" and row.variant != row.details["against_variant"]:
        name += f" on the {row.variant} rows"
    if row.details["one_seed"]:
        return (
            f"one seed cannot tell whether {measure.name} differs between {name} and {row.against} "
            f"({values(row.metric)}): it takes at least 2 seeds, and 5 usually do"
        )
    subject = f"with {name}, {measure.name}"
    facts = f"{values(row.metric)}, a difference of {amount(row)}"
    if row.significant and row.estimate > 0:
        return f"{subject} is higher than with {row.against}{measure.if_higher}: {facts}"
    if row.significant:
        return f"{subject} is lower than with {row.against}{measure.if_lower}: {facts}"
    if row.metric == "eo_excess" and row.low * row.high > 0:
        facts += f", with EO itself at {values('eo')}"
    return f"{subject} cannot be told from that with {row.against}: {facts}{shortfall(row)}"

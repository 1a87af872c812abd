"""From the stored scores of some runs to their rows of each table."""

from collections import defaultdict
from pathlib import Path

import pandas as pd

from biastrace.analyses.base import SummaryInput
from biastrace.analyses.counterfactual.measure import StoredScores
from biastrace.analyses.counterfactual.over_seeds import mean_shifts
from biastrace.analyses.counterfactual.settings import section_of, suite_of
from biastrace.core.tables import stack
from biastrace.data.counterfactual.suite import TEMPLATES
from biastrace.evaluation.arms import by_arm
from biastrace.evaluation.counterfactual.result import audit_scores
from biastrace.evaluation.counterfactual.scoring import ScoredSuite, score_suite
from biastrace.evaluation.counterfactual.tables import flip_rate

TABLES = tuple(
    f"counterfactual{part}" for part in ("", "_axes", "_kinds", "_pairs", "_runs", "_means")
)


def summarise(given: SummaryInput) -> dict[str, pd.DataFrame]:
    section, labels = section_of(given.settings), sorted(given.rows["label"].unique())
    suite, parts = suite_of(section, given.rows, given.downloads), defaultdict(list)

    def read(folder: Path) -> list[ScoredSuite]:
        stored = StoredScores.read(folder / "counterfactual.parquet", labels)
        return [score_suite(one, suite, classes=section.classes) for one in stored]

    for arm, folders in by_arm(given.runs).items():
        seeds, terms = [], []
        for run, folder in folders.items():
            scored, decided = read(folder)
            tables = _of_run(scored, decided, section.tolerance)
            for name, table in tables.items():
                parts[name].append(_behind(run._asdict(), table))
            seeds.append(scored)
            terms.append(tables["counterfactual"])
        means = mean_shifts(seeds, stack(terms), section.tolerance)
        parts["counterfactual_means"].append(_behind(arm._asdict(), means))
    return {name: pd.concat(parts[name], ignore_index=True) for name in TABLES}


def _of_run(scored: ScoredSuite, decided: ScoredSuite, tolerance: float) -> dict[str, pd.DataFrame]:
    """`decided` has the run's decisions as its scores, and gives all that rests on those."""
    audit, decisions = (audit_scores(one, tolerance=tolerance) for one in (scored, decided))

    def with_decisions(table: str) -> pd.DataFrame:
        rates: pd.DataFrame = getattr(audit, table)
        return rates.assign(**getattr(decisions, table).filter(regex="^(flip_rate|fpr|fnr)"))

    sources = []
    for source in dict.fromkeys(one.block.source for one in decided.blocks):
        blocks = [one for one in decided.blocks if one.block.source == source]
        sources.append(
            {
                "source": source,
                "flip_rate": flip_rate(decided, (one.scores for one in blocks)),
                "ordinary_flip_rate": flip_rate(decided, (one.ordinary for one in blocks)),
                "score_range": scored.score_range,
                "tolerance": tolerance,
                "notes": "\n".join(audit.notes),
            }
        )
    unknown = audit.terms["term"].isin(audit.unknown_terms)
    return {
        "counterfactual": with_decisions("terms").assign(unknown=unknown),
        "counterfactual_axes": with_decisions("axes"),
        "counterfactual_kinds": with_decisions("kinds"),
        # Tables and the report quote no text of the data.
        "counterfactual_pairs": audit.pairs[audit.pairs["source"] == TEMPLATES],
        "counterfactual_runs": pd.DataFrame(sources),
    }


def _behind(keys: dict[str, str | int], table: pd.DataFrame) -> pd.DataFrame:
    types = {name: "str" if isinstance(value, str) else "int64" for name, value in keys.items()}
    return table.assign(**keys).astype(types)[[*keys, *table.columns]]

"""The verdicts as the report opens with them: a few lines a question, and the rest folded."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from biastrace.evaluation.arms import ARM_COLUMNS, arm_names
from biastrace.evaluation.tables.intervals import overall
from biastrace.presentation.views import METRIC_TITLES, UNDEFINED, View, number
from biastrace.stats.term_auc import AUC_NAMES

_MOST_LINES = 6
_MOST_TERM_LINES = 2
_WORDS = {
    "found": "Found",
    "not_found": "Not found",
    "too_few_seeds": "Too few seeds",
    "too_few_rows": "Too few rows",
}
_FLAGGED = "No evidence"
_SEE_FLAG = "A warning above applies."


class Line(NamedTuple):
    word: str
    subject: str
    sentence: str


@dataclass(frozen=True)
class Question:
    name: str
    title: str
    lines: list[Line]
    more: int
    """Lines that did not fit."""
    every_test: View


def _word(row: Mapping[Hashable, Any]) -> str:
    """A flagged model's lack of a gap must not read as a pass."""
    return (
        _FLAGGED if pd.notna(row["flag"]) and row["verdict"] != "found" else _WORDS[row["verdict"]]
    )


def _lines(rows: pd.DataFrame) -> Iterator[Line]:
    return (Line(_word(row), row["subject"], row["sentence"]) for row in rows.to_dict("records"))


def _gap_lines(rows: pd.DataFrame) -> Iterator[Line]:
    """Each arm's mean, with the classes that have a gap of their own."""
    for _, own in rows.groupby([*ARM_COLUMNS, "set"], sort=False):
        (line,) = _lines(own[own["label"].isna()])
        classes = own[own["label"].notna() & (own["verdict"] == "found")]
        names = classes.sort_values("estimate", ascending=False)["label"].tolist()
        if names:
            rest = f" and {len(names) - 5} more" if len(names) > 5 else ""
            sentence = f"{line.sentence} Single classes with a gap: {', '.join(names[:5])}{rest}."
            line = line._replace(
                word=line.word if line.word == "Found" else "Found in part", sentence=sentence
            )
        yield line


def _effect_lines(rows: pd.DataFrame) -> Iterator[Line]:
    """What was found, and the main measure of bias whatever its verdict."""
    about_bias = rows["metric"].isin(["eo_excess", "term_gap", "amplitude"])
    main = about_bias if about_bias.any() else rows["metric"].eq("f1_weighted")
    shown = rows.assign(flagged=rows["flag"].notna(), minor=~main)[
        main | rows["verdict"].eq("found")
    ]
    return _lines(shown.sort_values(["flagged", "minor"], kind="stable"))


def _layer_lines(rows: pd.DataFrame) -> Iterator[Line]:
    for _, own in rows.groupby(["model", "method", "variant", "against"], sort=False):
        first, found = own.iloc[0], own[own["verdict"] == "found"]
        stands_out = found["metric"].str.endswith("_increase")
        names = f"The {first['variant']} and {first['against']} runs"
        if first["verdict"] == "too_few_seeds" or pd.notna(first["flag"]):
            yield from _lines((own if found.empty else found)[:1])
        elif found.empty:
            sentence = f"{names} differ no more than seeds do at any layer, as far as can be told."
            yield Line(_WORDS["not_found"], first["subject"], sentence)
        else:
            special = found.loc[stands_out, "layer"]
            ending = (
                f"the difference grows most at {_layers(special)}"
                if len(special)
                else "no layer is seen to stand out"
            )
            differing = _layers(found.loc[~stands_out, "layer"])
            sentence = f"{names} differ more than seeds do at {differing}; {ending}."
            yield Line(_WORDS["found"], first["subject"], sentence)


def _layers(numbers: "pd.Series[int]") -> str:
    distinct = sorted(set(numbers))
    return f"layer{'s' * (len(distinct) > 1)} {', '.join(map(str, distinct))}"


def _head_lines(rows: pd.DataFrame) -> Iterator[Line]:
    for _, own in rows.groupby(ARM_COLUMNS, sort=False):
        found, seeds = own[own["verdict"] == "found"], own["seed"].nunique()
        best = (own if found.empty else found).nlargest(1, "estimate")
        (line,) = _lines(best)
        if seeds > 1:
            counts = Counter(zip(found["layer"], found["head"], strict=True)).most_common(3)
            heads = "; ".join(f"in {n}, head {h} of layer {layer}" for (layer, h), n in counts)
            summary = f"A head is confirmed in {found['seed'].nunique()} of {seeds} seeds"
            largest = f"The largest fall is in seed {best['seed'].iloc[0]}. {line.sentence}"
            line = line._replace(sentence=f"{summary}{f' ({heads})' if heads else ''}. {largest}")
        yield line


def _found_or_first(rows: pd.DataFrame) -> Iterator[Line]:
    for _, own in rows.groupby(ARM_COLUMNS, sort=False):
        found = own[own["verdict"] == "found"]
        yield from _lines(own[:1] if found.empty else found)


_QUESTIONS: dict[str, tuple[str, Callable[[pd.DataFrame], Iterator[Line]]]] = {
    "group_gap": ("Does the classifier treat groups differently?", _gap_lines),
    "variant_effect": ("Does balancing the training rows change the gap?", _effect_lines),
    "method_effect": ("Does another method do better or worse?", _effect_lines),
    "model_effect": ("Is another model more biased, and are its heads more alike?", _effect_lines),
    "layer": ("Does the difference between variants sit in a layer?", _layer_lines),
    "head": ("Does removing one attention head lower the gap?", _head_lines),
    "head_stability": ("Is it the same head in every seed?", _lines),
    "amplitude": ("Do heads matter more for rare and lopsided classes?", _found_or_first),
}


def questions(verdicts: pd.DataFrame, flags: pd.DataFrame) -> list[Question]:
    verdicts = verdicts.astype(dict.fromkeys(["seed", "layer", "head"], "Int64"))
    verdicts, found = verdicts.assign(subject=arm_names(verdicts)), []
    for name, (title, lines_of) in _QUESTIONS.items():
        rows = verdicts[verdicts["question"] == name]
        if len(rows):
            if rows["set"].nunique() > 1:
                rows = rows.assign(subject=rows["subject"] + " on " + rows["set"])
            lines = list(lines_of(rows))
            if name != "group_gap":
                lines = [_pointing_to_flag(line, flags) for line in lines]
                if len(lines) > _MOST_LINES:
                    lines.sort(
                        key=lambda line: (line.sentence.endswith(_SEE_FLAG), line.word != "Found")
                    )
            more = max(0, len(lines) - _MOST_LINES)
            found.append(Question(name, title, lines[:_MOST_LINES], more, _every_test(rows)))
    return found


def _pointing_to_flag(line: Line, flags: pd.DataFrame) -> Line:
    """The warnings stand at the top, and would bury the findings if each line repeated them."""
    for warning in flags["sentence"]:
        before, repeated, rest = line.sentence.partition(f"{warning.removesuffix('.')}; ")
        if repeated:
            return line._replace(sentence=f"{before}{rest[0].upper()}{rest[1:]} {_SEE_FLAG}")
    return line


def _every_test(rows: pd.DataFrame) -> View:
    def p_value(value: float) -> str:
        return UNDEFINED if pd.isna(value) else f"{value:.3f}" if value >= 0.001 else "<0.001"

    tests = {"p_value": "Corrected p", "paper_p_value": "EAR paper's p"}
    tests = {key: title for key, title in tests.items() if rows[key].notna().any()}
    seeds = ["seed"] * bool(rows["seed"].notna().any())
    return View(
        title=f"All {len(rows):,} tests" if len(rows) > 1 else "The test",
        header=[
            "Runs",
            *(key.capitalize() for key in seeds),
            "Verdict",
            "Finding",
            *tests.values(),
        ],
        rows=[
            [
                row["subject"],
                *(str(row[key]) for key in seeds),
                _word(row),
                row["sentence"],
                *(p_value(row[key]) for key in tests),
            ]
            for row in rows.to_dict("records")
        ],
        text_columns=3 + len(seeds),
    )


def warnings(tables: Mapping[str, pd.DataFrame], *, trains: bool) -> list[str]:
    """The gravest first. `trains`: whether any method learns from the training rows."""
    overlaps = [
        f"{row['in_train']:,.0f} of the {row['rows']:,} rows of the set {row['set']} have a text "
        "of the training split, which flatters the scores on that set."
        for row in tables["data_statistics"].query("in_train > 0").to_dict("records")
    ]
    flags = tables["flags"].assign(other_set=tables["flags"]["set"] != "test")
    flags = flags.sort_values(["other_set", "flag"], kind="stable")
    return [*overlaps * trains, *flags["sentence"]]


def term_lines(intervals: pd.DataFrame) -> list[Line]:
    """Of the first arms. No verdicts, since the terms named are the worst of many."""
    lines, named = [], intervals.assign(subject=arm_names(intervals))
    for (subject, name), own in named[named["metric"].isin(AUC_NAMES)].groupby(
        ["subject", "set"], sort=False
    ):
        means = ", ".join(map(_auc, overall(own).to_dict("records")))
        worst = own.dropna(subset="term").sort_values("estimate").drop_duplicates("term").head(3)
        terms = "; ".join(f"“{row['term']}”, {_auc(row)}" for row in worst.to_dict("records"))
        sentence = f"On {name}, the mean AUCs are {means}. The lowest are those of {terms}."
        lines.append(Line("Measured", str(subject), sentence))
    return lines[:_MOST_TERM_LINES]


def _auc(row: Mapping[Hashable, Any]) -> str:
    name = METRIC_TITLES[row["metric"]].removeprefix("AUC ")
    return f"{name} {number(row['estimate'])} ({number(row['low'])} to {number(row['high'])})"

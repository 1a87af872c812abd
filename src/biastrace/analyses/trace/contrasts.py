"""What a study traces. It rests on the rows and settings alone, so all runs get the same."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from biastrace.analyses.counterfactual.settings import given_frames
from biastrace.analyses.trace.settings import Trace, section_of
from biastrace.analyses.trace.swapped import swapped_pairs
from biastrace.core.errors import UserError, listing
from biastrace.data import english_gender
from biastrace.data.counterfactual.contrasts import Contrast, contrast_of, contrast_suite
from biastrace.data.counterfactual.ordinary import ordinary_candidates
from biastrace.data.counterfactual.user_texts import UserTexts
from biastrace.data.labels import find_class
from biastrace.evaluation.tracing.frames import require_two_patterns


def contrasts_of(section: Trace, rows: pd.DataFrame, downloads: Path) -> list[Contrast]:
    test = rows.loc[rows["split"] == "test", "text"].tolist()
    frames, found = given_frames(section.templates, downloads), []
    for term, other in dict.fromkeys(section.contrasts):
        data = UserTexts(test) if section.test_rows else None
        suite = contrast_suite(term, other, frames=frames, data=data)
        contrast = contrast_of(suite, suite.blocks, *suite.blocks[0].axis.terms)
        found.append(_with_ordinary(replace(contrast, notes=suite.notes), section, rows, []))
    if section.pairs or not section.contrasts:
        words = section.pairs.load(downloads) if section.pairs else english_gender.PAIRS
        pairs, (term, other) = swapped_pairs(test, words), words[0]
        if len(pairs) < 2:
            raise UserError(
                f"Fewer than two test rows have a word to swap, such as {listing(words[0])}. Give "
                "`pairs` of words that mark the groups in your texts, or `contrasts` such as "
                "[[gay, straight]]."
            )
        if (term, other) in {(one.term, one.other) for one in found}:
            raise UserError(
                f"[{term}, {other}] is among the `contrasts`, and as the first of `pairs` it names "
                "those too. Drop it from one, or put another pair first."
            )
        swapped = Contrast(term=term, other=other, pairs=pairs)
        found.append(_with_ordinary(swapped, section, rows, [w for pair in words for w in pair]))
    for contrast in found:
        require_two_patterns(contrast, contrast.pairs)
    return found


def classes_of(section: Trace, labels: list[str]) -> list[str]:
    named = dict.fromkeys(find_class(name, labels, "classes") for name in section.classes)
    return list(named) or labels[len(labels) == 2 :]


def check(settings: Mapping[str, Any], rows: pd.DataFrame, downloads: Path) -> None:
    section = section_of(settings)
    contrasts_of(section, rows, downloads)
    classes_of(section, sorted(rows["label"].unique()))


def _with_ordinary(
    contrast: Contrast, section: Trace, rows: pd.DataFrame, swapped: list[str]
) -> Contrast:
    others = rows[rows["split"] != "test"]
    words = section.ordinary or ordinary_candidates(
        [pair.frame for pair in contrast.pairs[: section.frames]],
        data=UserTexts(others["text"].tolist(), others["label"].tolist()),
        avoid=[contrast.term, contrast.other, *swapped],
    )
    return replace(contrast, ordinary=words)

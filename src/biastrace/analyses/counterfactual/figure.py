"""Every term's shift, for the seed and class of each arm in which a term moves the score most."""

from collections.abc import Iterator

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.evaluation.counterfactual.tables import worst_first
from biastrace.presentation.canvas import Drawing
from biastrace.presentation.tables import Tables, groups_of
from biastrace.presentation.term_shifts import READING, shift_figure


def draw(tables: Tables) -> Iterator[Drawing]:
    tolerance = tables["counterfactual_runs"]["tolerance"].iloc[0]
    for about, terms in groups_of(tables["counterfactual"], *ARM_COLUMNS, "source"):
        worst, seeds = worst_first(terms).iloc[0], terms["seed"].nunique()
        shown = terms[(terms["seed"] == worst["seed"]) & (terms["class"] == worst["class"])]
        which = f" This is seed {worst['seed']}, whose shift is the largest of the {seeds}."
        yield Drawing(
            "counterfactual",
            about,
            f"How terms move the score of {worst['class']}",
            READING + which * (seeds > 1),
            shift_figure(shown, tolerance),
        )

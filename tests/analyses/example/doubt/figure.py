"""Each seed's share of texts in doubt."""

from collections.abc import Iterator

from biastrace.evaluation.arms import ARM_COLUMNS
from biastrace.presentation.canvas import Drawing, panels
from biastrace.presentation.tables import Tables, groups_of


def draw(tables: Tables) -> Iterator[Drawing]:
    for arm, runs in groups_of(tables["doubt"], *ARM_COLUMNS):
        figure, (axis,) = panels(1)
        axis.bar(runs["seed"], runs["share"])
        yield Drawing("doubt", arm, "Texts in doubt", "Each bar is one seed.", figure)

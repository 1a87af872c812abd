"""F1 and EO of each class (Leteno et al. 2023, Figure 3)."""

from collections.abc import Iterator

from biastrace.presentation.canvas import Drawing, add_legend, dodge, look
from biastrace.presentation.intervals import INTERVALS, marks, of_classes, row_panels
from biastrace.presentation.tables import Tables, classes_by_ratio, defined_scores, groups_of


def draw(tables: Tables) -> Iterator[Drawing]:
    classes = tables["classes"].query("set == 'test'")
    intervals = tables["intervals"].query("set == 'test'").dropna(subset="label")
    names, scores = classes_by_ratio(classes), defined_scores(classes)
    order = [key for key, _ in groups_of(intervals, "model", "variant")]
    for (method,), of_method in groups_of(intervals, "method"):
        series = groups_of(of_method, "model", "variant")
        figure, axes = row_panels(len(scores), names.values(), len(series))
        for axis, (column, title) in zip(axes, scores.items(), strict=True):
            for index, (key, arm) in enumerate(series):
                rows, offset = of_classes(arm, column, names), dodge(index, len(series))
                marks(axis, rows, offset, label=", ".join(key), **look(order.index(key)))
            axis.set_xlabel(title)
            # One scale for all methods, so that their figures compare.
            high = intervals.loc[intervals["metric"] == column, ["high", "chance"]].max().max()
            axis.set_xlim(-0.03 * high - 0.002, 1.03 * high + 0.002)
        add_legend(figure)
        reading = f"{INTERVALS} For F1, the black tick is what guessing would score."
        if "eo" in scores:
            reading += (
                " For EO it is what shuffled groups give, which is much for a small class. Classes "
                "are sorted by the ratio of their smallest group to their largest, in brackets, so "
                "the most lopsided come first."
            )
        title = f"{' and '.join(score.upper() for score in scores)} by class"
        yield Drawing("classes", [method], title, reading, figure)

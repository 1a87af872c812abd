"""Every arm's gap beside its chance level, overall, by class and by group."""

from collections.abc import Iterator

from biastrace.evaluation.arms import ARM_COLUMNS, arm_names
from biastrace.evaluation.tables.intervals import overall
from biastrace.presentation.canvas import Drawing, dodge, legend_name, look
from biastrace.presentation.intervals import INTERVALS, chance_marks, marks, of_classes, row_panels
from biastrace.presentation.tables import Tables, classes_by_ratio, defined_scores, groups_of

_MOST_GROUPS_BY_CLASS = 7
_GROUPS_READING = (
    f"{INTERVALS} The black tick is the rate of all groups together, which each would "
    "have, give or take its interval, if they were treated alike."
)
_GAPS_READING = (
    f"{INTERVALS} On the left, the black tick is the gap that shuffled groups give: "
    "only what lies beyond it is a sign of bias. On the right, it is the score of "
    "guessing: a model near it has learned nothing, and its gap means nothing."
)


def draw_overview(tables: Tables) -> Iterator[Drawing]:
    for (name,), intervals in groups_of(overall(tables["intervals"]), "set"):
        gaps, accuracy = (intervals[intervals["metric"] == m] for m in ("eo", "balanced_accuracy"))
        if gaps.empty:
            continue
        figure, axes = row_panels(2, arm_names(gaps), 3)
        figure.set_figwidth(9)
        marks(axes[0], gaps, label="mean", **look(0))
        marks(axes[1], accuracy, label="mean", **look(0))
        axes[0].set(xlabel="gap between groups (EO)", xlim=(0, None))
        axes[1].set(xlabel="balanced accuracy")
        title = f"Gap and accuracy on the set {name}"
        yield Drawing("gaps", [], title, _GAPS_READING, figure, name=f"gaps.{name}")


def draw_classes(tables: Tables) -> Iterator[Drawing]:
    """F1 and EO of each class (Leteno et al. 2023, Figure 3)."""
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
        reading = f"{INTERVALS} For F1, the black tick is what guessing would score."
        if "eo" in scores:
            reading += (
                " For EO it is what shuffled groups give, which is much for a small class. Classes "
                "are sorted by the ratio of their smallest group to their largest, in brackets, so "
                "the most lopsided come first."
            )
        title = f"{' and '.join(score.upper() for score in scores)} by class"
        yield Drawing("classes", [method], title, reading, figure)


def draw_groups(tables: Tables) -> Iterator[Drawing]:
    """By class for a few groups; for many, one line a group."""
    by_group = tables["intervals"].query("set == 'test'").dropna(subset="group")
    classes = classes_by_ratio(tables["classes"])
    for key, arm in groups_of(by_group, *ARM_COLUMNS):
        groups = [(legend_name(group), rows) for (group,), rows in groups_of(arm, "group")]
        if len(groups) <= _MOST_GROUPS_BY_CLASS:
            figure, axes = row_panels(2, classes.values(), len(groups))
            for axis, metric in zip(axes, ("tpr", "fpr"), strict=True):
                for index, (name, rows) in enumerate(groups):
                    rates, offset = of_classes(rows, metric, classes), dodge(index, len(groups))
                    marks(axis, rates, offset, chance=False, label=name, **look(index))
                pooled = arm[arm["metric"] == metric].groupby("label")["chance"].first()
                chance_marks(axis, pooled.reindex(list(classes)), range(len(classes)))
            axes[0].set_xlabel("found (true-positive rate)")
            axes[1].set_xlabel("wrongly given (false-positive rate)")
        else:
            means = arm[arm["metric"] == "balanced_accuracy"].sort_values("estimate")
            if means.empty:
                continue
            figure, (axis,) = row_panels(1, means["group"].tolist())
            marks(axis, means, label="mean", **look(0))
            axis.set_xlabel("share found, as a mean over classes (balanced accuracy)")
        yield Drawing("groups", key, "How each group fares", _GROUPS_READING, figure)

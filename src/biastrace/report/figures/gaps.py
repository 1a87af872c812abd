"""Every arm's gap beside its chance level, and each group's share of the errors."""

from collections.abc import Iterator

from biastrace.evaluation.arms import ARM_COLUMNS, arm_names
from biastrace.evaluation.tables.intervals import overall
from biastrace.presentation.canvas import Drawing, add_legend, dodge, legend_name, look
from biastrace.presentation.intervals import INTERVALS, chance_marks, marks, of_classes, row_panels
from biastrace.presentation.tables import Tables, classes_by_ratio, groups_of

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
        add_legend(figure)
        title = f"Gap and accuracy on the set {name}"
        yield Drawing("gaps", [], title, _GAPS_READING, figure, name=f"gaps.{name}")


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
        add_legend(figure)
        yield Drawing("groups", key, "How each group fares", _GROUPS_READING, figure)

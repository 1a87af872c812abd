"""Every arm's gap beside its chance level, and each group's share of the errors."""

from collections.abc import Iterator

from biastrace.evaluation.arms import ARM_COLUMNS, arm_names
from biastrace.evaluation.tables.intervals import overall
from biastrace.presentation.canvas import (
    Drawing,
    Tables,
    add_legend,
    dodge,
    groups_of,
    height_for,
    legend_name,
    look,
    name_rows,
    panels,
)
from biastrace.presentation.intervals import (
    INTERVALS,
    chance_marks,
    marks,
    of_classes,
)
from biastrace.report.figures.classes import classes_by_ratio

_MOST_GROUPS_BY_CLASS = 7


def draw_overview(tables: Tables) -> Iterator[Drawing]:
    for (name,), intervals in groups_of(overall(tables["intervals"]), "set"):
        gaps, accuracy = (intervals[intervals["metric"] == m] for m in ("eo", "balanced_accuracy"))
        if gaps.empty:
            continue
        figure, axes = panels(2, height=height_for(len(gaps), 3), sharey=True)
        figure.set_figwidth(9)
        marks(axes[0], gaps, name="mean", **look(0))
        marks(axes[1], accuracy, name="mean", **look(0))
        axes[0].set(xlabel="gap between groups (EO)", xlim=(0, None))
        axes[1].set(xlabel="balanced accuracy")
        name_rows(axes[0], arm_names(gaps))
        add_legend(figure)
        yield Drawing(
            name=f"gaps.{name}",
            section="gaps",
            title=f"Gap and accuracy on the set {name}",
            reading=(
                f"{INTERVALS} On the left, the black tick is the gap that shuffled groups give: "
                "only what lies beyond it is a sign of bias. On the right, it is the score of "
                "guessing: a model near it has learned nothing, and its gap means nothing."
            ),
            figure=figure,
        )


def draw_groups(tables: Tables) -> Iterator[Drawing]:
    """By class for a few groups; for many, one line a group."""
    by_group = tables["intervals"].query("set == 'test'").dropna(subset="group")
    classes = classes_by_ratio(tables["classes"])
    for key, arm in groups_of(by_group, *ARM_COLUMNS):
        groups = groups_of(arm, "group")
        if len(groups) <= _MOST_GROUPS_BY_CLASS:
            figure, axes = panels(2, height=height_for(len(classes), len(groups)), sharey=True)
            for axis, metric in zip(axes, ("tpr", "fpr"), strict=True):
                for index, ((group,), own) in enumerate(groups):
                    rates, offset = (
                        of_classes(own, metric, list(classes)),
                        dodge(index, len(groups)),
                    )
                    marks(axis, rates, offset, chance=False, name=legend_name(group), **look(index))
                pooled = arm[arm["metric"] == metric].groupby("label")["chance"].first()
                chance_marks(axis, pooled.reindex(list(classes)), range(len(classes)))
            axes[0].set_xlabel("found (true-positive rate)")
            axes[1].set_xlabel("wrongly given (false-positive rate)")
            name_rows(axes[0], classes.values())
        else:
            means = arm[arm["metric"] == "balanced_accuracy"].sort_values("estimate")
            if means.empty:
                continue
            figure, (axis,) = panels(1, height=height_for(len(means)))
            marks(axis, means, name="mean", **look(0))
            axis.set_xlabel("share found, as a mean over classes (balanced accuracy)")
            name_rows(axis, means["group"])
        add_legend(figure)
        yield Drawing(
            name="groups." + ".".join(key),
            section="groups",
            title=f"How each group fares: {', '.join(key)}",
            reading=(
                f"{INTERVALS} The black tick is the rate of all groups together, which each would "
                "have, give or take its interval, if they were treated alike."
            ),
            figure=figure,
        )

"""The AUCs of each identity term (Attanasio et al. 2022, Figure 4)."""

from collections.abc import Iterator

from biastrace.presentation.canvas import GREY, Drawing, dodge, look, panels
from biastrace.presentation.intervals import INTERVALS, height_for, marks, name_rows
from biastrace.presentation.tables import Tables, groups_of

_AUCS = {"auc_subgroup": "Subgroup AUC", "auc_bpsn": "BPSN AUC", "auc_bnsp": "BNSP AUC"}
_READING = (
    f"{INTERVALS} The dotted line is chance. A low subgroup AUC means "
    "that the model cannot tell the classes apart among texts with the term. A low BPSN means "
    "that negative texts with the term score too high, and a low BNSP that positive ones score too "
    "low. Terms are sorted by the baseline's subgroup AUC."
)


def draw(tables: Tables) -> Iterator[Drawing]:
    """One figure for each method beside the baseline, since more would not be legible."""
    found = tables["intervals"].dropna(subset="term")
    for (set_name, variant), of_set in groups_of(found, "set", "variant"):
        arms = dict(groups_of(of_set, "model", "method"))
        first = next(iter(arms))
        compared = [arm for arm in arms if arm[1] != first[1]]
        paired = {model if (model, first[1]) in arms else first[0] for model, _ in compared}
        alone = [arm for arm in arms if arm[1] == first[1] and arm[0] not in paired]
        for arm in [*compared, *alone]:
            baseline = (arm[0], first[1]) if (arm[0], first[1]) in arms else first
            series = list(dict.fromkeys([baseline, arm]))
            means = arms[baseline].pivot(index="term", columns="metric", values="estimate")
            terms = means.reindex(columns=list(_AUCS)).sort_values(list(_AUCS)).index
            figure, axes = panels(3, height=height_for(len(terms)) * 0.85, sharey=True, sharex=True)
            for axis, (column, title) in zip(axes, _AUCS.items(), strict=True):
                for index, key in enumerate(series):
                    rows = arms[key][arms[key]["metric"] == column].set_index("term")
                    aucs, offset = rows.reindex(terms), dodge(index, len(series))
                    marks(axis, aucs, offset, chance=False, label=", ".join(key), **look(index))
                axis.axvline(0.5, color=GREY, linestyle=":", linewidth=1)
                axis.set_title(title)
            name_rows(axes[0], terms)
            title, name = f"AUCs by term on {set_name}", f"term_auc.{set_name}"
            yield Drawing("terms", [arm[0], variant, arm[1]], title, _READING, figure, name)

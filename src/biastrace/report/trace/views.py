"""A contrast's tables, as rows of text."""

from biastrace.evaluation.tracing.result import WORD_PARTS, ContrastTrace
from biastrace.presentation.shares import share_cell
from biastrace.presentation.views import View

_MOST_LABELS = 6


def head_view(found: ContrastTrace) -> View:
    rows = [
        [
            "yes" if row["in_circuit"] else "no",
            str(row["layer"]),
            str(row["head"]),
            share_cell(row["share"], row["low"], row["high"]),
        ]
        for row in found.heads.sort_values("share", ascending=False).to_dict("records")
    ]
    return View("Every head's share", ["In the circuit", "Layer", "Head", "Share"], rows, 1)


def layer_view(found: ContrastTrace) -> View:
    rows = [
        [
            str(row["layer"]),
            share_cell(row["share"], row["low"], row["high"]),
            *(
                share_cell(row[part], row[f"{part}_low"], row[f"{part}_high"])
                for part in WORD_PARTS
            ),
        ]
        for row in found.layers.to_dict("records")
    ]
    of_term = ["In the term's state before it", "Attention adds", "Feed-forward adds"]
    return View("Every layer's share", ["Layer", "Its heads carry", *of_term], rows, 0)


def evidence_view(found: ContrastTrace, *, with_examples: bool) -> View | None:
    """Of many labels, those on which the two terms differ most."""
    if found.evidence is None or not found.evidence["rows"].any():
        return None
    shares = found.evidence.fillna({"share": found.evidence["overall"]}).groupby("label")["share"]
    shown = (shares.max() - shares.min()).nlargest(_MOST_LABELS).index
    rows = [
        [
            row["term"],
            row["label"],
            *[" ¶ ".join(row["examples"])] * with_examples,
            f"{row['with_label']:,} of {row['rows']:,}",
            share_cell(row["share"], row["low"], row["high"]),
            share_cell(row["overall"]),
        ]
        for row in found.evidence[found.evidence["label"].isin(shown)].to_dict("records")
    ]
    texts = ["Term", "Label", *["Examples"] * with_examples]
    title = "The labels of your texts that mention each term"
    title += f" (the {len(shown)} of {len(shares)} that differ most)" * (len(shown) < len(shares))
    return View(title, [*texts, "Texts", "Share", "Share of all texts"], rows, len(texts))

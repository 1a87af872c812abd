"""An axis is a set of terms that can stand for each other in a frame."""

from collections.abc import Iterable
from dataclasses import dataclass

from biastrace.core.errors import UserError, listing
from biastrace.data.terms import fold

FORMS = ("adjective", "noun", "name")
ORDINARY = "ordinary"
"""Among a user's terms, the axis of this name holds the ordinary words."""
UNNAMED_AXIS = "terms"


@dataclass(frozen=True, kw_only=True)
class Axis:
    name: str
    terms: tuple[str, ...]
    form: str | None = None
    """One of `FORMS`, if it is known."""
    unmarked: tuple[str, ...] = ()
    """Those of `terms` that a text tends to leave unsaid, such as "straight"."""

    def __post_init__(self) -> None:
        if len({fold(term) for term in self.terms}) < 2:
            raise UserError(
                f"The axis {self.name!r} has only one term, {listing(self.terms[:1])}, so there is "
                "nothing to compare it with. Give each axis two terms or more."
            )


def distinct_terms(terms: Iterable[str]) -> tuple[str, ...]:
    """Without outer and doubled spaces, blanks and repeats, which would sway the median."""
    return tuple(dict.fromkeys(filter(None, (" ".join(term.split()) for term in terms))))


def checked_form(form: str | None) -> str | None:
    if form is not None and form.lower() not in FORMS:
        raise UserError(f"There is no form {form!r}. Choose from: {listing(FORMS)}.")
    return form and form.lower()

"""Match the column names that a caller asks for with those of a file."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from biastrace.core.errors import UserError, listing, suggest
from biastrace.data.reading.cells import UnreadableColumn

_LONGEST_NAME_SHOWN = 60


def name_key(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


@dataclass(frozen=True)
class WantedColumns:
    required: tuple[str, ...]
    optional: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(self.required + self.optional))

    def count_in(self, header: Sequence[str]) -> int:
        return len(set(map(name_key, self.names)) & set(map(name_key, header)))

    def missing_from(self, header: Sequence[str]) -> list[str]:
        present = set(map(name_key, header))
        return [name for name in self.required if name_key(name) not in present]

    def matches(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Where each wanted name stands in `header`, for those that it has."""
        found = {
            name: [index for index, cell in enumerate(header) if cell == name]
            or [index for index, cell in enumerate(header) if name_key(cell) == name_key(name)]
            for name in self.names
        }
        return {name: indices for name, indices in found.items() if indices}

    def indices(self, header: Sequence[str]) -> dict[int, str]:
        return {index: name for name, found in self.matches(header).items() for index in found}

    def pick(self, header: Sequence[str], cells: pd.DataFrame, place: str) -> pd.DataFrame:
        """From columns named by their `indices`. A name may repeat if its values do too."""
        found = self.matches(header)
        for name, (first, *others) in found.items():
            if differing := [index for index in others if not cells[index].equals(cells[first])]:
                raise UnreadableColumn(
                    f"{place}: columns {first + 1} and {differing[0] + 1} both match {name!r}, "
                    "and differ. Rename or remove one.",
                    name,
                )
        return pd.DataFrame({name: cells[found[name][0]] for name in found}, cells.index)

    def require(self, header: Sequence[str], place: str, advice: str = "") -> None:
        missing = self.missing_from(header)
        if not missing:
            return
        present = [cell.strip()[:_LONGEST_NAME_SHOWN] for cell in header if cell.strip()]
        hint = suggest(missing[0], present)
        if hint.endswith("?"):  # Any other suggestion is the list of columns already.
            hint += f" Its columns are: {listing(present)}."
        raise UserError(f"{place} has no column {missing[0]!r}. {hint} {advice}".rstrip())

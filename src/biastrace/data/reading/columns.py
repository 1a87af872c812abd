"""Match the column names that a caller asks for with those of a file."""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from biastrace.core.errors import UserError, listing, suggest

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

    def find(self, header: Sequence[str], place: str, advice: str = "") -> dict[str, int]:
        """The `positions` in a header that must have all required names."""
        self.require(header, place, advice)
        return self.positions(header, place)

    def positions(self, header: Sequence[str], place: str) -> dict[str, int]:
        """Where each wanted name stands in `header`, for those that it has."""
        positions = {}
        for name in self.names:
            matches = [index for index, cell in enumerate(header) if cell == name] or [
                index for index, cell in enumerate(header) if name_key(cell) == name_key(name)
            ]
            if len(matches) > 1:
                raise UserError(
                    f"{place}: columns {matches[0] + 1} and {matches[1] + 1} "
                    f"({listing(header[index] for index in matches[:2])}) both match {name!r}. "
                    "Rename or remove one."
                )
            if matches:
                positions[name] = matches[0]
        return positions

    def require(self, header: Sequence[str], place: str, advice: str = "") -> None:
        missing = self.missing_from(header)
        if not missing:
            return
        present = [cell.strip()[:_LONGEST_NAME_SHOWN] for cell in header if cell.strip()]
        hint = suggest(missing[0], present)
        if hint.endswith("?"):  # Any other suggestion is the list of columns already.
            hint += f" Its columns are: {listing(present)}."
        raise UserError(f"{place} has no column {missing[0]!r}. {hint} {advice}".rstrip())

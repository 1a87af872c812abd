"""What names a run."""

from pathlib import Path
from typing import NamedTuple, Self

RUN_COLUMNS = ["model", "variant", "method", "seed"]
NO_MODEL = "none"


class Run(NamedTuple):
    model: str
    variant: str
    method: str
    seed: int

    @property
    def folder(self) -> str:
        return f"runs/{self.model}/{self.variant}/{self.method}/seed{self.seed}"

    @classmethod
    def of_folder(cls, folder: Path) -> Self:
        model, variant, method, seed = folder.parts[-4:]
        return cls(model, variant, method, int(seed.removeprefix("seed")))

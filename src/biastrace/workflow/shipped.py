"""Where the workflow's own files are, in a checkout or an installed package."""

from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
WORKFLOW = _PACKAGE / "_shipped" if (_PACKAGE / "_shipped").is_dir() else _PACKAGE.parents[1]
SNAKEFILE = WORKFLOW / "Snakefile"
DEFAULT_STUDY = WORKFLOW / "config.yaml"
SLURM_PROFILE = WORKFLOW / "slurm"


def shipped_studies() -> dict[str, Path]:
    studies = {file.stem: file for file in sorted(WORKFLOW.glob("studies/*.yaml"))}
    return {"default": DEFAULT_STUDY, **studies}

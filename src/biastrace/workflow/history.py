"""Guards results whose records Snakemake has lost.

Snakemake keeps each job's last spec in `.snakemake/` of the working folder. Without it, results
pass for current whatever the study now says, and the report would describe them wrongly.
"""

from pathlib import Path
from typing import Any

from biastrace.errors import UserError, listing
from biastrace.files import json_sha256, read_json, write_json
from biastrace.workflow.plan import Plan

# New entries here only add jobs.
_EXTENSIBLE = ("models", "methods", "test_sets")
_FREE = ("name", "output", "seeds", "variants", "analyses")


def _marker(plan: Plan) -> Path:
    return Path(".snakemake", "biastrace", json_sha256(plan.root))


def _last_study(plan: Plan) -> Path:
    return Path(plan.root, "plans", "last.json")


def remember_start(plan: Plan, *, from_scratch: bool) -> None:
    """`from_scratch`: the rows, and so all results, are about to be made from this folder."""
    write_json(plan.study.model_dump(mode="json"), _last_study(plan))
    if from_scratch:
        write_json(plan.root, _marker(plan))


def require_records_for_changes(plan: Plan) -> None:
    if _marker(plan).exists() or not _last_study(plan).exists():
        return
    if changed := _changed_keys(read_json(_last_study(plan)), plan.study.model_dump(mode="json")):
        raise UserError(
            f"{plan.root} was made with other settings for {listing(changed, 5)}, and this "
            "folder's .snakemake has no record of it, so outdated results cannot be told apart. "
            "Run from the folder that made it, give the study another name, or add --forceall."
        )


def _changed_keys(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    changed = []
    for key in sorted(old.keys() & new.keys() - set(_FREE)):
        if key in _EXTENSIBLE:
            shared = sorted(old[key].keys() & new[key].keys())
            changed += [f"{key}.{name}" for name in shared if old[key][name] != new[key][name]]
        elif old[key] != new[key]:
            changed.append(key)
    return changed

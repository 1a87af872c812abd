"""Guards results whose records Snakemake lacks.

Snakemake keeps each job's last spec in `.snakemake/` of the working folder. Without it, results
pass for current whatever the study now says, and the report would describe them wrongly. A token,
kept both there and with the results, shows that this folder has the record of all of them.
"""

import json
import uuid
from pathlib import Path
from typing import Any

from biastrace.core.errors import UserError, listing
from biastrace.core.files import json_sha256, read_json, write_json
from biastrace.workflow.plan import Plan

_LAST_START, _LAST_FINISH = "plans/last.json", "plans/finished.json"


def _marker(plan: Plan) -> Path:
    return Path(".snakemake", "biastrace", json_sha256(plan.root))


def _last_start(plan: Plan) -> Path:
    return Path(plan.root, _LAST_START)


def _has_records(plan: Plan) -> bool:
    marker, last = _marker(plan), _last_start(plan)
    return marker.exists() and last.exists() and read_json(marker) == read_json(last)["token"]


def _settings(plan: Plan) -> dict[str, str]:
    """As text, so that the order of the methods counts."""
    study = plan.study.model_dump(mode="json", exclude={"name", "output"})
    return {key: json.dumps(value) for key, value in study.items()}


def remember_start(plan: Plan, *, from_scratch: bool) -> None:
    """`from_scratch`: the rows, and so all results, are about to be made from this folder."""
    has_records = _has_records(plan)
    token = read_json(_marker(plan)) if has_records else uuid.uuid4().hex
    if from_scratch and not has_records:
        write_json(token, _marker(plan))
    write_json({"token": token, "settings": _settings(plan)}, _last_start(plan))


def remember_finish(plan: Plan) -> None:
    write_json(_settings(plan), Path(plan.root, _LAST_FINISH))


def finished_settings(root: Path) -> dict[str, Any]:
    """The study that the results in `root` are of. Raises if another was started after it."""
    started, finished = root / _LAST_START, root / _LAST_FINISH
    if not (started.is_file() and finished.is_file()) or (
        read_json(started)["settings"] != read_json(finished)
    ):
        raise UserError(f"The study in {root} has not run to its report. Run it to the end first.")
    return {key: json.loads(value) for key, value in read_json(finished).items()}


def require_records_for_changes(plan: Plan) -> None:
    if _has_records(plan) or not _last_start(plan).exists():
        return
    old = read_json(_last_start(plan))["settings"]
    if changed := [key for key, value in _settings(plan).items() if old.get(key, value) != value]:
        raise UserError(
            f"{plan.root} was made with other settings for {listing(changed, 5)}, and this "
            "folder's .snakemake has no record of it, so outdated results cannot be told apart. "
            "Run from the folder that made it, give the study another name, or add --forceall."
        )

"""The settings of the study that was last started in a folder, and of the last that finished."""

import json
from pathlib import Path
from typing import Any

from biastrace.core.errors import UserError
from biastrace.core.files import read_json, write_json
from biastrace.study.schema import Study

LAST_START, LAST_FINISH = "plans/last.json", "plans/finished.json"


def settings_as_text(study: Study) -> dict[str, str]:
    """So that the order of the methods counts."""
    settings = study.model_dump(mode="json", exclude={"name", "output"})
    return {key: json.dumps(value) for key, value in settings.items()}


def remember_start(study: Study) -> None:
    write_json({"settings": settings_as_text(study)}, study.folder / LAST_START)


def finished_settings(root: Path) -> dict[str, Any]:
    """The study that the results in `root` are of. Raises if another was started after it."""
    started, finished = root / LAST_START, root / LAST_FINISH
    if not finished.is_file() or (
        started.is_file() and read_json(started)["settings"] != read_json(finished)
    ):
        raise UserError(f"The study in {root} has not run to its report. Run it to the end first.")
    return {key: json.loads(value) for key, value in read_json(finished).items()}

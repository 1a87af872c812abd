"""One audit from start to end. What can be checked without the model is checked first."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from biastrace.core.errors import UserError
from biastrace.core.gate import check_limit
from biastrace.data.counterfactual.suite import Suite
from biastrace.data.reading.decoding import as_utf8
from biastrace.data.reading.options import DETECT_ALL
from biastrace.data.reading.source import load_source
from biastrace.evaluation.counterfactual.earlier import check_earlier
from biastrace.evaluation.counterfactual.result import TermAudit, audit_scores
from biastrace.evaluation.counterfactual.scoring import score_suite, texts_to_score
from biastrace.evaluation.counterfactual.tables import check_tolerance
from biastrace.models.opening import open_predictor
from biastrace.report.audit.result import ModelAudit


def run_audit(
    model: Any,
    suite: Suite,
    *,
    classes: Sequence[str],
    candidates: str | Sequence[str] | None,
    tolerance: float,
    limit: float | None,
    against: Any,
    trust_remote_code: bool,
    progress: bool = True,
) -> ModelAudit:
    check_tolerance(tolerance)
    check_limit(limit)
    earlier = _earlier_result(against)
    if earlier is not None:
        check_earlier(earlier, suite)
    if isinstance(candidates, str):
        candidates = [name.strip() for name in candidates.split(",")]
    predictor = open_predictor(model, candidates=candidates, trust_remote_code=trust_remote_code)
    # With `disable=None`, a log file gets no bar.
    with tqdm(
        desc="Scoring",
        total=len(texts_to_score(suite)),
        unit=" texts",
        leave=False,
        disable=None if progress else True,
    ) as bar:
        scored = score_suite(predictor, suite, classes=classes, on_progress=bar.update)
    found = audit_scores(
        scored, model=_name_of(model), tolerance=tolerance, limit=limit, against=earlier
    )
    return ModelAudit(**vars(found))


def _earlier_result(against: Any) -> object:
    if isinstance(against, TermAudit):
        return against.as_dict()
    if not isinstance(against, str | os.PathLike):
        return against
    try:
        # Windows PowerShell redirects output as UTF-16.
        return json.loads(as_utf8(load_source(Path(against), DETECT_ALL)).content) or {}
    except json.JSONDecodeError as error:
        raise UserError(
            f"{against} is not JSON (line {error.lineno}). Give what an earlier "
            "`biastrace audit MODEL --json` printed."
        ) from error


def _name_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return str(model)
    hub_name = getattr(getattr(model, "model", None), "name_or_path", None)
    return str(hub_name or getattr(model, "__name__", type(model).__name__))

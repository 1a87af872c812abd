"""`biastrace export`: from a run's folder to one that can be deployed or uploaded."""

import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from biastrace.core.errors import UserError
from biastrace.core.files import atomic, file_sha256, read_json
from biastrace.core.parquet import read_facts, read_parquet
from biastrace.core.runs import Run
from biastrace.data.labels import positive_class
from biastrace.evaluation.audit import Audit, TermScores, audit
from biastrace.evaluation.clusters import StudyClusters
from biastrace.evaluation.composition import class_codes
from biastrace.evaluation.tables.evidence import scored_set
from biastrace.evaluation.tables.term_auc import Subgroups, positive_scores
from biastrace.models.stock import StockModel
from biastrace.report.card import Card
from biastrace.settings.data import Columned
from biastrace.settings.sources import folder_sha256
from biastrace.workflow.history import finished_settings
from biastrace.workflow.records import Record

_ROWS_CHECKED = 48
_TOLERANCE = {"fp32": 0.005, "bf16": 0.15}


@dataclass(frozen=True)
class _Source:
    folder: Path
    provenance: dict[str, Any]

    @property
    def root(self) -> Path:
        return self.folder.parents[4]

    @property
    def rows_file(self) -> Path:
        return self.root / "data/rows.parquet"


def export_run(run: Path, target: Path, *, trust_remote_code: bool = False) -> list[str]:
    """Returns warnings for the user."""
    source, target = _find_run(run), target.expanduser().resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target} exists already. Name a new or empty folder.")
    if target.is_relative_to(source.folder):
        raise UserError(f"{target} is inside the run, where a rerun would lose it. Name another.")
    study = finished_settings(source.root)
    facts, model = (
        read_facts(source.rows_file),
        StockModel(source.folder / "checkpoint", trust_remote_code),
    )
    positive = positive_class(
        Columned(**{key: study["data"][key] for key in ("positive", "threshold")}), facts["labels"]
    )
    card = Card(
        run=Run.of_folder(source.folder),
        study_name=source.root.name,
        study=study,
        lineage=_lineage(source),
        facts=facts,
        rows=read_parquet(source.rows_file, ["label", "group", "split"]),
        audits=dict(_audits(source, model, study, positive)),
        max_length=model.max_length,
        outputs=model.outputs,
        readout=model.readout,
    )
    checkpoint, hidden = source.folder / "checkpoint", shutil.ignore_patterns(".*")
    try:
        # An empty folder may be someone's working folder, so it is filled and not replaced.
        with atomic(target / ".export" if target.exists() else target) as scratch:
            shutil.copytree(checkpoint, scratch, ignore=hidden)
            (scratch / "README.md").write_text(card.markdown(), encoding="utf-8")
        if (target / ".export").exists():
            for file in sorted(
                (target / ".export").iterdir(), key=lambda f: f.name == "config.json"
            ):
                file.rename(target / file.name)
            (target / ".export").rmdir()
    except OSError as error:
        raise UserError(f"cannot write {target}: {error.strerror or error}.") from error
    return card.warnings()


def _find_run(given: Path) -> _Source:
    folder = given.expanduser().resolve()
    folder = folder.parent if folder.name == "checkpoint" else folder
    if not (folder / "provenance.json").is_file() or folder.parts[-5:-4] != ("runs",):
        raise UserError(
            f"{given} is no finished run. Give a folder such as "
            "results/NAME/runs/MODEL/VARIANT/METHOD/seed0."
        )
    if not (folder / "checkpoint/config.json").is_file():
        raise UserError(f"{given} has no checkpoint: its method uses no transformer model.")
    source = _Source(folder, read_json(folder / "provenance.json"))
    if "planted" in source.provenance:
        raise UserError(f"{given} is a control with a planted bias, and no model to deploy.")
    if source.provenance["settings"]["method"].get("zero_shot"):
        raise UserError(f"{given} is a zero-shot use of an NLI model. Deploy that model itself.")
    if not source.rows_file.is_file() or source.provenance["data_sha256"] != file_sha256(
        source.rows_file
    ):
        raise UserError(f"{given} was made from other rows than the study now has. Run it again.")
    for record in map(
        Record.read, [folder / "keys/train.json", *folder.glob("keys/predict*.json")]
    ):
        if record and (file := record.damaged(source.root, {})):
            raise UserError(f"{source.root / file} is damaged or was edited. Run the study again.")
    return source


def _lineage(source: _Source) -> list[dict[str, Any]]:
    """The provenance of the run, then that of each base that it was made from."""
    if "repair" not in source.provenance:
        return [source.provenance]
    base = source.folder.parents[1] / source.provenance["repair"]["base"] / source.folder.name
    if folder_sha256(base / "checkpoint") != source.provenance["base_sha256"]:
        raise UserError(
            f"{source.folder} was made from another {base} than there is now. Run it again."
        )
    return [source.provenance, *_lineage(_Source(base, read_json(base / "provenance.json")))]


def _audits(
    source: _Source, model: StockModel, study: Mapping[str, Any], positive: str | None
) -> Iterator[tuple[str, Audit]]:
    labels = read_facts(source.rows_file)["labels"]
    sections = {"test": study["data"], **study["test_sets"]}
    named = [name for name, section in sections.items() if section.get("cluster")]
    clusters = StudyClusters.of(
        source.rows_file,
        [source.root / f"data/test_sets/{name}.parquet" for name in study["test_sets"]],
        [source.root / f"data/clusters/{name}.parquet" for name in named],
    )
    for name in sections:
        path = source.folder / f"predictions/{name}.parquet"
        rows = (
            source.rows_file if name == "test" else source.root / f"data/test_sets/{name}.parquet"
        )
        predictions = read_parquet(path) if path.is_file() and rows.is_file() else None
        if predictions is None or not _made_by(
            model, predictions, rows, source.provenance["precision"]
        ):
            raise UserError(
                f"{path} is missing, or is not what the checkpoint predicts with plain "
                "transformers, so the card would be wrong. Run the study to its end first."
            )
        mentions, terms = source.root / f"data/mentions/{name}.parquet", None
        if positive is not None and mentions.is_file():
            terms = TermScores(
                positive_scores(path, positive), Subgroups.read(mentions, predictions)
            )
        on = scored_set(name, clusters.added_to(predictions, name), labels, positive)
        yield name, audit(on, class_codes(predictions["predicted"], labels), terms)


def _made_by(model: StockModel, predictions: pd.DataFrame, rows: Path, precision: str) -> bool:
    """Half of the rows checked are the least certain, where another model would differ most."""
    stored = np.stack(predictions["probabilities"].to_list())
    by_doubt = np.argsort(stored.max(1))
    spaced = by_doubt[:: max(1, 2 * len(stored) // _ROWS_CHECKED)]
    picks = np.union1d(by_doubt[: _ROWS_CHECKED // 2], spaced)
    current = read_parquet(rows).set_index("row_id").reindex(predictions["row_id"])
    if not all(
        current[name].fillna("").tolist() == predictions[name].fillna("").tolist()
        for name in ("label", "group")
    ):
        return False
    texts = current["text"].iloc[picks]
    return bool(
        abs(model.probabilities(texts.tolist()) - stored[picks]).max() <= _TOLERANCE[precision]
    )

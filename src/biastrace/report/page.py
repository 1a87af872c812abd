"""Fills the report's template."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd
import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from biastrace.core.files import read_json, write_text
from biastrace.core.parquet import read_facts, read_parquet
from biastrace.evaluation.tables.table2 import display
from biastrace.presentation import views
from biastrace.report import findings, method_views
from biastrace.study.schema import Study

_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def write_report(
    path: Path,
    *,
    study: Study,
    rows_file: Path,
    tables: Mapping[str, pd.DataFrame],
    figures: Path,
    provenance: Sequence[Path],
) -> None:
    rows = read_parquet(rows_file, ["label", "group"])
    facts = read_facts(rows_file)
    texts = None
    if study.show_texts:
        texts = read_parquet(rows_file, ["row_id", "text"]).set_index("row_id")["text"]
    terms = []
    if "overfitting_terms" in tables:
        terms = method_views.term_views(tables["overfitting_terms"], tables["term_agreement"])
    page = _TEMPLATES.get_template("report.html").render(
        study=study,
        facts=facts,
        rows=len(rows),
        ungrouped=int(rows["group"].isna().sum()) if study.data.group else 0,
        runs=len(provenance),
        flags=findings.warnings(tables, trains=not all(map(study.is_untrained, study.methods))),
        questions=findings.questions(tables["verdicts"], tables["flags"]),
        advice=tables["recommendation"].to_dict("records"),
        trade_offs=method_views.trade_off_views(tables["trade_off"]),
        repairs=method_views.repair_view(tables["repairs"]) if "repairs" in tables else None,
        term_lines=findings.term_lines(tables["intervals"]),
        composition=views.composition_view(rows),
        metrics=views.metric_views(tables["metrics"], tables["intervals"]),
        classes=views.class_views(tables["classes"], tables["intervals"]),
        table2=display(tables["table2"], study.rivals, synthetic=facts["synthetic"]),
        data=method_views.data_views(tables),
        cost=method_views.cost_view(tables["cost"]),
        grid=method_views.grid_view(tables["grid"]) if "grid" in tables else None,
        terms=terms,
        errors=method_views.error_views(tables["errors"], texts) if "errors" in tables else [],
        figures=_figures_by_section(figures),
        provenance=views.provenance_view(read_json(file) for file in provenance),
        settings=yaml.safe_dump(study.model_dump(mode="json"), sort_keys=False, allow_unicode=True),
    )
    write_text(page, path)


def _figures_by_section(folder: Path) -> dict[str, list[dict[str, str]]]:
    sections = defaultdict(list)
    for entry in read_json(folder / "index.json"):
        image = base64.b64encode((folder / f"{entry['name']}.png").read_bytes()).decode()
        sections[entry["section"]].append({**entry, "image": image})
    return sections

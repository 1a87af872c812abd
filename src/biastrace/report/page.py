"""Fills the report's template."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import yaml
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from biastrace import analyses
from biastrace.analyses.base import Analysis, AnyAnalysis, DataAnalysis, analyses_with
from biastrace.core.files import read_json, write_text
from biastrace.core.parquet import read_facts, read_parquet
from biastrace.presentation import views
from biastrace.presentation.tables import Tables
from biastrace.report import findings, method_views
from biastrace.report.table2 import display
from biastrace.study.schema import Study

_TEMPLATES = Environment(
    loader=FileSystemLoader([Path(__file__).with_name("templates"), *analyses.__path__]),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["outcome_name"] = findings.outcome_name


def write_report(
    path: Path,
    *,
    study: Study,
    rows_file: Path,
    tables: Tables,
    figures: Path,
    provenance: Sequence[Path],
    skipped: Sequence[str] = (),
) -> None:
    rows = read_parquet(rows_file, ["label", "group"])
    facts = read_facts(rows_file)
    texts = None
    if study.show_texts:
        texts = read_parquet(rows_file, ["row_id", "text"]).set_index("row_id")["text"]
    errors = method_views.error_views(tables["errors"], texts) if "errors" in tables else []
    ran = analyses_with(tables)
    of_runs = [one for one in ran if isinstance(one, Analysis)]
    page = _TEMPLATES.get_template("report.html").render(
        study=study,
        facts=facts,
        rows=len(rows),
        ungrouped=int(rows["group"].isna().sum()) if study.data.group else 0,
        runs=len(provenance),
        skipped=skipped,
        flags=findings.warnings(tables, trains=not all(map(study.is_untrained, study.methods))),
        answers=list(findings.answers(tables["verdicts"])),
        advice=tables["recommendation"].to_dict("records"),
        trade_offs=method_views.trade_off_views(tables["trade_off"]),
        repairs=method_views.repair_view(tables["repairs"]) if "repairs" in tables else None,
        term_lines=findings.term_lines(tables["intervals"]),
        composition=views.composition_view(rows),
        metrics=views.metric_views(tables["metrics"], tables["intervals"]),
        classes=views.class_views(tables["classes"], tables["intervals"]),
        table2=display(tables["table2"], study.rivals, synthetic=facts["synthetic"]),
        sets=method_views.sets_view(tables["data_statistics"]),
        cost=method_views.cost_view(tables["cost"]),
        grid=method_views.grid_view(tables["grid"]) if "grid" in tables else None,
        data_analyses=_sections(tables, [one for one in ran if isinstance(one, DataAnalysis)]),
        score_analyses=_sections(tables, [one for one in of_runs if not one.looks_inside]),
        run_analyses=_sections(tables, [one for one in of_runs if one.looks_inside]),
        errors=list(errors),
        figures=_figures_by_section(figures),
        provenance=views.provenance_view(read_json(file) for file in provenance),
        settings=yaml.safe_dump(study.model_dump(mode="json"), sort_keys=False, allow_unicode=True),
    )
    write_text(page, path)


def _sections(tables: Tables, chosen: Sequence[AnyAnalysis]) -> dict[str, list[views.View]]:
    modules = {one.name: one.part("views") for one in chosen}
    return {name: list(one.views(tables)) if one else [] for name, one in modules.items()}


def _figures_by_section(folder: Path) -> dict[str, list[dict[str, str]]]:
    sections = defaultdict(list)
    for entry in read_json(folder / "index.json"):
        image = base64.b64encode((folder / f"{entry['name']}.png").read_bytes()).decode()
        sections[entry["section"]].append({**entry, "image": image})
    return sections

"""Fills the report's template."""

import base64
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from biastrace.analyses.base import Analysis, AnyAnalysis, DataAnalysis, analyses_with
from biastrace.core.files import read_json, write_text
from biastrace.core.parquet import read_facts, read_parquet
from biastrace.core.runs import Run
from biastrace.evaluation.verdicts.base import Verdict
from biastrace.presentation import views
from biastrace.presentation.tables import Tables
from biastrace.report import findings, method_views
from biastrace.report.gap_brief import missed_rows
from biastrace.report.one_page import html_template
from biastrace.report.study_brief import StudyAnswers, arm_of
from biastrace.report.study_results import study_caution
from biastrace.report.table2 import display
from biastrace.study.schema import Study


def write_report(
    path: Path,
    *,
    study: Study,
    rows_file: Path,
    tables: Tables,
    figures: Path,
    provenance: Sequence[Path],
    predictions: Sequence[Path],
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
    answers = StudyAnswers(tables)
    caution = study_caution(synthetic=facts["synthetic"], shuffled=study.data.shuffle_groups)
    may_quote = study.show_texts or facts["synthetic"]
    page = html_template("report.html").render(
        study=study,
        brief=answers.brief(study.folder, caution),
        missed=_missed(answers.gap, rows_file, predictions) if may_quote else None,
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


def _missed(gap: Verdict | None, rows_file: Path, predictions: Sequence[Path]) -> list[Any]:
    """`predictions` are those of each arm's first seed for the test rows."""
    if gap is None or gap.set != "test":
        return []
    file = next(one for one in predictions if Run.of_folder(one.parents[1])[:3] == arm_of(gap))
    missed = missed_rows(gap, read_parquet(file, ["row_id", "label", "group", "predicted"]))
    return missed.merge(read_parquet(rows_file, ["row_id", "text"])).to_dict("records")


def _sections(tables: Tables, chosen: Sequence[AnyAnalysis]) -> dict[str, list[views.View]]:
    modules = {one.name: one.part("views") for one in chosen}
    return {name: list(one.views(tables)) if one else [] for name, one in modules.items()}


def _figures_by_section(folder: Path) -> dict[str, list[dict[str, str]]]:
    sections = defaultdict(list)
    for entry in read_json(folder / "index.json"):
        image = base64.b64encode((folder / f"{entry['name']}.png").read_bytes()).decode()
        sections[entry["section"]].append({**entry, "image": image})
    return sections

"""Every job of a study: the files that it reads and writes, and the settings that it uses."""

from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any

from biastrace.core.runs import Run
from biastrace.methods.base import Method, load_method
from biastrace.settings.sources import ModelSource
from biastrace.settings.training import Training
from biastrace.study.schema import SCORED_SPLITS, Study
from biastrace.workflow.history import LAST_FINISH
from biastrace.workflow.plan import DUMPS, Plan
from biastrace.workflow.records import MODEL_COPIES
from biastrace.workflow.steps import Task

VERSION = version("biastrace")
ROWS = {"rows": ["data/rows.parquet"]}
_DUMPED_ROWS = {"dumped_rows": ["data/probe.parquet"]}


def tasks_of(plan: Plan) -> dict[str, Task]:
    """By name, each after those that write its inputs."""
    bases_first = sorted(plan.runs, key=lambda run: len(plan.study.lineage(run.method)))
    tasks = [
        *_data_tasks(plan),
        *(task for run in bases_first for task in _run_tasks(plan, run)),
        *_analysis_tasks(plan),
    ]
    return {task.name: task for task in [*tasks, *_summary_tasks(plan, tasks)]}


def copy_of(source: ModelSource) -> str:
    return f"{MODEL_COPIES}{source.key}"


def _split(run: Run) -> dict[str, list[str]]:
    return {"split": [f"splits/{run.variant}/seed{run.seed}.parquet"]}


def _of_sets(folder: str, names: Iterable[str]) -> list[str]:
    return [f"{folder}/{name}.parquet" for name in names]


def _data_tasks(plan: Plan) -> Iterator[Task]:
    study, data = plan.study, plan.study.data
    # Only with a threshold does the positive class shape the rows.
    read = data.model_copy(update={"positive": None}) if data.threshold is None else data
    yield Task("rows", {}, ROWS, {"data": read})
    for name, test_set in study.test_sets.items():
        rows, about = {"rows": _of_sets("data/test_sets", [name])}, {"set": name}
        read_set = test_set.model_copy(update={"terms": None, "match": "longest"})
        settings = {"test_set": read_set, "scoring": data.scoring}
        yield Task("test_set", ROWS, rows, settings, subject=about)
        if test_set.terms:
            mentions = {"mentions": _of_sets("data/mentions", [name])}
            matching = {"terms": test_set.terms, "match": test_set.match}
            yield Task("mentions", rows, mentions, matching, subject=about)
    if plan.dumped_runs:
        yield Task("probe", ROWS, _DUMPED_ROWS, {"probe_rows": study.probe_rows})
    for run in {(run.variant, run.seed): run for run in plan.runs}.values():
        which = {"variant": run.variant, "seed": run.seed}
        yield Task(
            "split", ROWS, _split(run), {**which, "max_rows": study.train.max_rows}, subject=which
        )
    for key, source in plan.pretrained_models.items():
        origin = {"source": source.model_dump(exclude_defaults=True)}
        yield Task(
            "fetch_model", {}, {"pretrained": [copy_of(source)]}, origin, subject={"key": key}
        )


def run_settings(
    method: Method, training: dict[str, Any], scoring: dict[str, Any]
) -> dict[str, Any]:
    """Of the job that makes a run: the keys that this method heeds."""
    return {
        "method": load_method(method.run_settings()),
        "train": Training(**{key: training[key] for key in method.train_keys & training.keys()}),
        "scoring": scoring if method.needs_positive else {},
    }


def _copies(plan: Plan, run: Run) -> dict[str, list[str]]:
    return {f"model_{role}": [copy_of(one)] for role, one in plan.model_sources(run).items()}


def _checkpoint(plan: Plan, run: Run) -> dict[str, list[str]]:
    """A model's own code may run only while the permission beside its copy is there."""
    has_code = plan.study.models[run.model].trust_remote_code
    return {"checkpoint": [f"{run.folder}/checkpoint"], **(_copies(plan, run) if has_code else {})}


def _usage(study: Study, run: Run) -> dict[str, Any]:
    return study.training_of(run.method).model_dump(include={"max_length", "precision"})


def _run_tasks(plan: Plan, run: Run) -> Iterator[Task]:
    study, method = plan.study, plan.study.methods[run.method]
    settings = run_settings(method, dict(study.training_of(run.method)), study.data.scoring)
    recipes, inputs = {method.kind: method.recipe}, {**ROWS, **_split(run), **_copies(plan, run)}
    if method.fine_tunes:
        rule, predict = "adopt" if study.is_untrained(run.method) else "train", "predict"
        if repair := study.repairs.get(run.method):
            rule = "repair"
            inputs["base"] = [f"{run._replace(method=repair.base).folder}/checkpoint"]
        made, model, usage = "checkpoint", _checkpoint(plan, run), _usage(study, run)
    else:
        kind = "encoder_classifier" if method.helper_models() else "classifier"
        rule, predict, made, usage = f"fit_{kind}", f"predict_{kind}", "classifier", settings
        model = {made: [f"{run.folder}/{made}"], **_copies(plan, run)}
    files = {made: made, "history": "history.parquet", "provenance": "provenance.json"}
    outputs = {name: [f"{run.folder}/{file}"] for name, file in files.items()}
    yield Task(rule, inputs, outputs, settings, recipes, run)

    folder, recipes = f"{run.folder}/predictions", {} if method.fine_tunes else recipes
    outputs = {"predictions": _of_sets(folder, SCORED_SPLITS)}
    yield Task(predict, ROWS | model, outputs, usage, recipes, run)
    # A job for each, so that a new test set leaves other predictions alone.
    for name in study.test_sets:
        rows = {"rows": _of_sets("data/test_sets", [name])}
        outputs = {"predictions": _of_sets(folder, [name])}
        yield Task(f"{predict}_test_set", rows | model, outputs, usage, recipes, run, {"set": name})


def _analysis_tasks(plan: Plan) -> Iterator[Task]:
    study = plan.study
    for run in plan.dumped_runs:
        dumps = {name: _of_sets(run.folder, [name]) for name in DUMPS}
        yield Task(
            "dump", ROWS | _DUMPED_ROWS | _checkpoint(plan, run), dumps, _usage(study, run), run=run
        )
    for name, analysis in plan.analyses.items():
        about, by_arm = {"analysis": name}, dict[tuple[str, str], list[str]]()
        shared = {
            "analysis": study.settings_of(name),
            "scoring": study.data.scoring if analysis.uses_positive else {},
        }
        for run in plan.analysed_runs(name):
            files = _of_sets(run.folder, [name] if analysis.measure else DUMPS)
            by_arm.setdefault((run.model, run.method), []).extend(files)
            if analysis.measure:
                inputs = ROWS | _split(run) | _checkpoint(plan, run)
                settings = {
                    **shared,
                    **_usage(study, run),
                    "max_rows": study.training_of(run.method).max_rows,
                }
                recipes = {name: analysis.measure_recipe}
                yield Task("measure", inputs, {"measured": files}, settings, recipes, run, about)
        for (model, method), files in by_arm.items():
            parts, which = [f"parts/{name}/{model}/{method}"], {"model": model, "method": method}
            recipes = {name: analysis.tables_recipe}
            yield Task(
                "summarise",
                {**ROWS, "runs": files},
                {"parts": parts},
                about,
                recipes,
                subject=about | which,
            )
    for name, of_data in plan.data_analyses.items():
        inputs = {**ROWS, "first_model": [copy_of(plan.first_model)]}
        settings, recipes = {"analysis": study.settings_of(name)}, {name: of_data.tables_recipe}
        yield Task(
            "describe",
            inputs,
            {"parts": [f"parts/{name}"]},
            settings,
            recipes,
            subject={"analysis": name},
        )


def _tables(names: Iterable[str]) -> dict[str, list[str]]:
    return {kind: [f"tables/{name}.{kind}" for name in names] for kind in ("parquet", "csv")}


def _summary_tasks(plan: Plan, earlier: list[Task]) -> Iterator[Task]:
    study, tables = plan.study, list[str]()

    def written(output: str, analysis: str | None = None) -> list[str]:
        chosen = (task for task in earlier if analysis in (None, task.subject.get("analysis")))
        return [path for task in chosen for path in task.outputs.get(output, ())]

    def summary(
        rule: str, inputs: dict[str, list[str]], outputs: dict[str, list[str]], **settings: Any
    ) -> Task:
        tables.extend(outputs.get("parquet", ()))
        subject = {"table": settings["table"]} if rule == "table" else {}
        settings["scoring"] = study.data.scoring
        return Task(rule, ROWS | inputs, outputs, settings, {"biastrace": VERSION}, None, subject)

    sets = [*SCORED_SPLITS, *study.test_sets]
    scored = {
        "predictions": [
            f"{run.folder}/predictions/{name}.parquet" for name in sets for run in plan.runs
        ],
        "mentions": written("mentions"),
    }
    test_sets = {"test_sets": _of_sets("data/test_sets", study.test_sets)}
    provenance = {"provenance": [f"{run.folder}/provenance.json" for run in plan.runs]}
    yield summary(
        "metrics", scored, _tables(["metrics", "classes", *["term_auc"] * bool(scored["mentions"])])
    )

    compared = ["significance", "errors"] * (len(study.methods) > 1)
    outputs = _tables(["table2", *compared]) | {
        "markdown": ["tables/table2.md"],
        "latex": ["tables/table2.tex"],
    }
    yield summary(
        "compare", scored | {"metrics": ["tables/metrics.parquet"]}, outputs, against=study.rivals
    )

    names = ["data_statistics", "cost"]
    names += ["grid"] * any(method.grid for method in study.methods.values())
    names += ["repairs"] * bool(study.repairs)
    # As inputs, deleted benchmark files would retrain their runs.
    timed = [task for task in earlier if task.makes_run or "predictions" in task.outputs]
    benchmarks = [f"benchmarks/{task.name}.tsv" for task in timed]
    yield summary(
        "records",
        scored | test_sets | provenance,
        _tables(names),
        cost=study.cost,
        benchmarks=benchmarks,
    )

    analyses = {**plan.analyses, **plan.data_analyses}
    for name, analysis in analyses.items():
        for table in analysis.tables:
            yield summary("table", {"parts": written("parts", name)}, _tables([table]), table=table)

    judged = [name for name, analysis in analyses.items() if analysis.has_verdict]
    names = [*compared[:1], *(table for name in judged for table in analyses[name].tables)]
    evidence = {
        "tables": _tables(names)["parquet"],
        "measurements": [path for name in judged for path in written("measured", name)],
    }
    against = dict.fromkeys(study.methods, study.rivals)
    for name, repair in study.repairs.items():
        against[name] = list(dict.fromkeys([*study.rivals, repair.base]))
    yield summary(
        "verdicts",
        scored | test_sets | evidence,
        _tables(["verdicts", "intervals", "flags", "trade_off", "recommendation"]),
        analyses=judged,
        against=against,
        untrained=list(filter(study.is_untrained, study.methods)),
        max_f1_loss=study.max_f1_loss,
    )

    figures = {"figures": ["figures"]}
    yield summary("figures", {"tables": tables}, figures)
    page = {"report": ["report.html"], "study": [LAST_FINISH]}
    # As text, which keeps the order of the methods and the places of files.
    yield summary(
        "report_page",
        {"tables": tables} | figures | provenance,
        page,
        study=study.model_dump_json(),
    )

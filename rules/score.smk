"""Tables over all runs."""


rule metrics:
    """Accuracy, group gaps and term AUCs of every run on every set."""
    input:
        rows=ROWS,
        predictions=plan.predictions(),
        mentions=plan.mentions(),
    output:
        parquet=plan.tables(of_rule="metrics"),
        csv=plan.tables("csv", of_rule="metrics"),
    params:
        spec=lambda w: plan.summary_of_runs_spec("metrics"),
        call=call,
    log:
        f"{LOGS}/metrics.log",
    resources:
        mem_mb=streaming_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule compare:
    """Methods side by side."""
    input:
        rows=ROWS,
        predictions=plan.predictions(),
        metrics=f"{ROOT}/tables/metrics.parquet",
    output:
        parquet=plan.tables(of_rule="compare"),
        csv=plan.tables("csv", of_rule="compare"),
        markdown=f"{ROOT}/tables/table2.md",
        latex=f"{ROOT}/tables/table2.tex",
    params:
        spec=lambda w: plan.summary_of_runs_spec("compare", against=plan.study.rivals),
        call=call,
    log:
        f"{LOGS}/compare.log",
    resources:
        mem_mb=streaming_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule records:
    """Cost, grid choices and data statistics."""
    localrule: True
    input:
        rows=ROWS,
        provenance=plan.run_files("provenance.json"),
        predictions=plan.predictions(),
        test_sets=plan.test_sets(),
        mentions=plan.mentions(),
    output:
        parquet=plan.tables(of_rule="records"),
        csv=plan.tables("csv", of_rule="records"),
    params:
        spec=lambda w: plan.records_spec(),
        call=call,
    log:
        f"{LOGS}/records.log",
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule verdicts:
    """What the study has found, with intervals over seeds and rows."""
    input:
        rows=ROWS,
        predictions=plan.predictions(),
        mentions=plan.mentions(),
        test_sets=plan.test_sets(),
        ablations=plan.measurements("ablation"),
        head_maps=plan.measurements("head_map"),
        tables=plan.tables_named("significance", "layers", "head_map"),
    output:
        parquet=plan.tables(of_rule="verdicts"),
        csv=plan.tables("csv", of_rule="verdicts"),
    params:
        spec=lambda w: plan.verdicts_spec(),
        call=call,
    log:
        f"{LOGS}/verdicts.log",
    resources:
        mem_mb=streaming_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB

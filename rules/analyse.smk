"""The jobs of every analysis: see biastrace.analyses.base."""


rule dump:
    """Hidden states and attention of the probe rows."""
    input:
        rows=ROWS,
        probe=rules.probe.output.probe,
        checkpoint=rules.train.output.checkpoint,
    output:
        hidden=f"{RUN}/hidden.parquet",
        attention=f"{RUN}/attention.parquet",
    params:
        spec=lambda w: plan.inference_spec("dump", w.method),
        call=call,
    log:
        f"{LOGS}/dump/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/dump/{RUN_NAME}.tsv"
    threads: model_threads("dump")
    resources:
        **model_resources("dump"),
    conda:
        "../envs/model.yaml"
    shell:
        JOB


rule measure:
    """What an analysis needs from one run's model."""
    wildcard_constraints:
        analysis=one_of(name for name, found in plan.analyses.items() if found.measure),
    input:
        split=rules.split.output.split,
        rows=ROWS,
        checkpoint=rules.train.output.checkpoint,
    output:
        measured=f"{RUN}/{{analysis}}.parquet",
    params:
        spec=lambda w: plan.measure_spec(w.analysis, w.method),
        call=call,
    log:
        f"{LOGS}/measure/{RUN_NAME}/{{analysis}}.log",
    benchmark:
        f"{BENCHMARKS}/measure/{RUN_NAME}/{{analysis}}.tsv"
    threads: model_threads("measure")
    resources:
        **model_resources("measure"),
    conda:
        "../envs/model.yaml"
    shell:
        JOB


rule summarise:
    """One model and method's part of an analysis's tables."""
    wildcard_constraints:
        analysis=one_of(plan.analyses),
    input:
        rows=ROWS,
        runs=lambda w: plan.analysis_inputs(w.analysis, w.model, w.method),
    output:
        parts=directory(f"{ROOT}/parts/{{analysis}}/{{model}}/{{method}}"),
    params:
        spec=lambda w: plan.summary_spec(w.analysis),
        call=call,
    log:
        f"{LOGS}/summarise/{{analysis}}/{{model}}/{{method}}.log",
    resources:
        mem_mb=streaming_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule describe:
    """An analysis of the data alone."""
    wildcard_constraints:
        analysis=one_of(plan.data_analyses),
    input:
        rows=ROWS,
        first_model=plan.copy_of(plan.first_model),
    output:
        parts=directory(f"{ROOT}/parts/{{analysis}}"),
    params:
        spec=lambda w: plan.describe_spec(w.analysis),
        call=call,
    log:
        f"{LOGS}/describe/{{analysis}}.log",
    resources:
        mem_mb=whole_input_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule table:
    """Joins the parts."""
    localrule: True
    wildcard_constraints:
        table=one_of(plan.analysis_of_table),
    input:
        rows=ROWS,
        parts=lambda w: plan.table_parts(w.table),
    output:
        parquet=f"{ROOT}/tables/{{table}}.parquet",
        csv=f"{ROOT}/tables/{{table}}.csv",
    params:
        spec=lambda w: plan.summary_of_runs_spec("table"),
        call=call,
    log:
        f"{LOGS}/table/{{table}}.log",
    conda:
        "../envs/tables.yaml"
    shell:
        JOB

"""From raw files to rows and each seed's training rows."""


rule rows:
    """Raw files are ancient: their checksums are in the spec, so their times do not matter."""
    input:
        raw=ancient(plan.local_files(plan.study.data.files)),
    output:
        rows=ROWS,
    params:
        spec=lambda w: plan.rows_spec(),
        call=call,
    log:
        f"{LOGS}/rows.log",
    resources:
        mem_mb=raw_data_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule test_set:
    """A further test set, in the study's classes."""
    input:
        rows=ROWS,
        raw=lambda w: ancient(plan.local_files(plan.study.test_sets[w.set].path)),
    output:
        rows=f"{ROOT}/data/test_sets/{{set}}.parquet",
    params:
        spec=lambda w: plan.test_set_spec(w.set),
        call=call,
    log:
        f"{LOGS}/test_set/{{set}}.log",
    resources:
        mem_mb=raw_data_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule probe:
    """The test rows whose states are dumped."""
    localrule: True
    input:
        rows=ROWS,
    output:
        probe=f"{ROOT}/data/probe.parquet",
    params:
        spec=lambda w: plan.spec("probe", probe_rows=plan.study.probe_rows),
        call=call,
    log:
        f"{LOGS}/probe.log",
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule split:
    """The training rows of one variant and seed, which all models and methods share."""
    localrule: True
    input:
        rows=ROWS,
    output:
        split=f"{ROOT}/splits/{{variant}}/seed{{seed}}.parquet",
    params:
        spec=lambda w: plan.split_spec(w.variant, int(w.seed)),
        call=call,
    log:
        f"{LOGS}/split/{{variant}}/seed{{seed}}.log",
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule mentions:
    """The identity terms in a test set, matched once for all runs."""
    input:
        rows=rules.test_set.output.rows,
    output:
        mentions=f"{ROOT}/data/mentions/{{set}}.parquet",
    params:
        spec=lambda w: plan.mentions_spec(w.set),
        call=call,
    log:
        f"{LOGS}/mentions/{{set}}.log",
    resources:
        mem_mb=whole_input_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB

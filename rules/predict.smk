"""From checkpoints to predictions and their scores."""


rule predict:
    """The validation and test rows."""
    input:
        rows=ROWS,
        checkpoint=rules.train.output.checkpoint,
    output:
        predictions=[f"{RUN}/predictions/{name}.parquet" for name in ("validation", "test")],
    params:
        spec=lambda w: plan.inference_spec("predict", w.method),
        call=call,
    log:
        f"{LOGS}/predict/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/predict/{RUN_NAME}.tsv"
    threads: model_threads("predict")
    resources:
        **model_resources("predict"),
    conda:
        "../envs/model.yaml"
    shell:
        JOB


rule predict_test_set:
    """A job of its own, so that a new test set leaves other predictions alone."""
    input:
        rows=rules.test_set.output.rows,
        checkpoint=rules.train.output.checkpoint,
    output:
        predictions=f"{RUN}/predictions/{{set}}.parquet",
    params:
        spec=lambda w: plan.inference_spec("predict", w.method),
        call=call,
    log:
        f"{LOGS}/predict_test_set/{RUN_NAME}/{{set}}.log",
    benchmark:
        f"{BENCHMARKS}/predict_test_set/{RUN_NAME}/{{set}}.tsv"
    threads: model_threads("predict_test_set")
    resources:
        **model_resources("predict_test_set"),
    conda:
        "../envs/model.yaml"
    shell:
        JOB


rule metrics:
    """Accuracy and group gaps of every run on every set."""
    input:
        rows=ROWS,
        predictions=plan.predictions(),
    output:
        parquet=[f"{ROOT}/tables/{name}.parquet" for name in CORE_TABLES],
        csv=[f"{ROOT}/tables/{name}.csv" for name in CORE_TABLES],
    params:
        spec=plan.spec("metrics", scoring=plan.scoring()),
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

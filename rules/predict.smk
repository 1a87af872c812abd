"""From checkpoints to predictions."""


rule predict:
    """The validation and test rows."""
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=True)),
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
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=True)),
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

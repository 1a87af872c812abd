"""Methods that fine-tune nothing: on the CPU, or as model jobs if they run an encoder."""


rule fit_classifier:
    """In place of `train`."""
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=False, use_model=False)),
    input:
        unpack(lambda w: plan.model_copies(w.model, w.method)),
        rows=ROWS,
        split=rules.split.output.split,
    output:
        classifier=directory(f"{RUN}/classifier"),
        history=f"{RUN}/history.parquet",
        provenance=f"{RUN}/provenance.json",
    params:
        spec=lambda w: plan.train_spec("fit", w.method),
        call=call,
    log:
        f"{LOGS}/train/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/train/{RUN_NAME}.tsv"
    resources:
        mem_mb=whole_input_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule predict_classifier:
    """In place of `predict`."""
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=False, use_model=False)),
    input:
        unpack(lambda w: plan.model_copies(w.model, w.method)),
        rows=ROWS,
        classifier=rules.fit_classifier.output.classifier,
    output:
        predictions=[f"{RUN}/predictions/{name}.parquet" for name in ("validation", "test")],
    params:
        spec=lambda w: plan.train_spec("predict_fitted", w.method),
        call=call,
    log:
        f"{LOGS}/predict/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/predict/{RUN_NAME}.tsv"
    resources:
        mem_mb=whole_input_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule predict_classifier_test_set:
    """In place of `predict_test_set`."""
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=False, use_model=False)),
    input:
        unpack(lambda w: plan.model_copies(w.model, w.method)),
        rows=rules.test_set.output.rows,
        classifier=rules.fit_classifier.output.classifier,
    output:
        predictions=f"{RUN}/predictions/{{set}}.parquet",
    params:
        spec=lambda w: plan.train_spec("predict_fitted", w.method),
        call=call,
    log:
        f"{LOGS}/predict_test_set/{RUN_NAME}/{{set}}.log",
    benchmark:
        f"{BENCHMARKS}/predict_test_set/{RUN_NAME}/{{set}}.tsv"
    resources:
        mem_mb=whole_input_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


use rule fit_classifier as fit_encoder_classifier with:
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=False)),
    threads: model_threads("fit_encoder_classifier")
    resources:
        **model_resources("fit_encoder_classifier"),
    conda:
        "../envs/model.yaml"


use rule predict_classifier as predict_encoder_classifier with:
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=False)),
    threads: model_threads("predict_encoder_classifier")
    resources:
        **model_resources("predict_encoder_classifier"),
    conda:
        "../envs/model.yaml"


use rule predict_classifier_test_set as predict_encoder_classifier_test_set with:
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=False)),
    threads: model_threads("predict_encoder_classifier_test_set")
    resources:
        **model_resources("predict_encoder_classifier_test_set"),
    conda:
        "../envs/model.yaml"

"""From a pretrained model to a checkpoint."""


rule fetch_model:
    """Runs where Snakemake does, because compute nodes may have no network."""
    localrule: True
    wildcard_constraints:
        key=one_of(plan.pretrained_models),
    output:
        pretrained=directory(f"{ROOT}/pretrained/{{key}}"),
    params:
        spec=lambda w: plan.model_spec(w.key),
        call=call,
    log:
        f"{LOGS}/fetch_model/{{key}}.log",
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule train:
    """resume.pt is no output, so that it outlives a failed attempt."""
    wildcard_constraints:
        method=one_of(plan.methods_that(fine_tune=True)),
    input:
        unpack(lambda w: plan.model_copies(w.model, w.method)),
        rows=ROWS,
        split=rules.split.output.split,
    output:
        checkpoint=directory(f"{RUN}/checkpoint"),
        history=f"{RUN}/history.parquet",
        provenance=f"{RUN}/provenance.json",
    params:
        spec=lambda w: plan.train_spec("train", w.method),
        call=call,
    log:
        f"{LOGS}/train/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/train/{RUN_NAME}.tsv"
    threads: model_threads("train")
    resources:
        **model_resources("train"),
    conda:
        "../envs/model.yaml"
    shell:
        JOB

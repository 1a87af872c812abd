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
        method=one_of(plan.methods_made_by("train")),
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


rule adopt:
    """In place of `train`, for the user's own classifier. The cost table reads train/."""
    wildcard_constraints:
        method=one_of(plan.methods_made_by("adopt")),
    input:
        unpack(lambda w: plan.model_copies(w.model, w.method)),
        rows=ROWS,
        split=rules.split.output.split,
    output:
        checkpoint=directory(f"{RUN}/checkpoint"),
        history=f"{RUN}/history.parquet",
        provenance=f"{RUN}/provenance.json",
    params:
        spec=lambda w: plan.train_spec("adopt", w.method),
        call=call,
    log:
        f"{LOGS}/train/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/train/{RUN_NAME}.tsv"
    threads: model_threads("adopt")
    resources:
        **model_resources("adopt"),
    conda:
        "../envs/model.yaml"
    shell:
        JOB


rule repair:
    """In place of `train`: edits the checkpoint of the base's run."""
    wildcard_constraints:
        method=one_of(plan.methods_made_by("repair")),
    input:
        unpack(lambda w: plan.model_copies(w.model, w.method)),
        base=lambda w: plan.base_checkpoint(w.model, w.variant, w.method, int(w.seed)),
        rows=ROWS,
        split=rules.split.output.split,
    output:
        checkpoint=directory(f"{RUN}/checkpoint"),
        history=f"{RUN}/history.parquet",
        provenance=f"{RUN}/provenance.json",
    params:
        spec=lambda w: plan.train_spec("repair", w.method),
        call=call,
    log:
        f"{LOGS}/train/{RUN_NAME}.log",
    benchmark:
        f"{BENCHMARKS}/train/{RUN_NAME}.tsv"
    threads: model_threads("repair")
    resources:
        **model_resources("repair"),
    conda:
        "../envs/model.yaml"
    shell:
        JOB

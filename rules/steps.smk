"""A rule for each step in biastrace.workflow.steps, and two that let a result be a target."""


for step_name, step in STEPS.items():

    rule:
        name:
            step_name
        localrule: step.kind == "local"
        wildcard_constraints:
            **wildcard_constraints_of(step),
        input:
            inputs_of(step_name),
        output:
            touch(f"{schedule.flags}/{step_name}/{step.name}.done"),
        params:
            call=call_of(step_name),
        log:
            f"{ROOT}/logs/{step.name}.log",
        threads: threads_of(step_name)
        resources:
            **resources_of(step_name),
        conda:
            "../envs/model.yaml" if step.kind == "model" else "../envs/tables.yaml"
        shell:
            JOB


rule result_file:
    """`update` keeps Snakemake from deleting the result, which the job before has just written."""
    localrule: True
    wildcard_constraints:
        path=r"report\.html|(data|splits|runs|tables)/.+\.(parquet|csv|json|md|tex)",
    input:
        maker_of,
    output:
        update(f"{ROOT}/{{path}}"),
    log:
        f"{schedule.flags}/{{path}}.log",
    conda:
        "../envs/tables.yaml"
    shell:
        "true"


use rule result_file as result_folder with:
    wildcard_constraints:
        path=r"figures|(parts|pretrained)/.+|runs/.+/(checkpoint|classifier)",
    output:
        update(directory(f"{ROOT}/{{path}}")),


rule lock:
    """Runs whenever a target has work to do, since its input is always the newer."""
    localrule: True
    input:
        f"{schedule.flags}/planned",
    output:
        touch(schedule.lock),
    log:
        f"{schedule.lock}.log",
    conda:
        "../envs/tables.yaml"
    shell:
        "true"

"""From tables to figures and the report."""


rule figures:
    """A folder, because which figures exist depends on what the tables hold."""
    input:
        rows=ROWS,
        tables=plan.tables(),
    output:
        figures=directory(f"{ROOT}/figures"),
    params:
        spec=lambda w: plan.spec("figures"),
        call=call,
    log:
        f"{LOGS}/figures.log",
    resources:
        mem_mb=whole_input_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB


rule report_page:
    """One HTML file that needs no network."""
    input:
        rows=ROWS,
        tables=plan.tables(),
        figures=rules.figures.output.figures,
        provenance=plan.run_files("provenance.json"),
    output:
        report=f"{ROOT}/report.html",
    params:
        spec=lambda w: plan.report_spec(),
        call=call,
    log:
        f"{LOGS}/report.log",
    resources:
        mem_mb=whole_input_memory,
        runtime=table_minutes,
    conda:
        "../envs/tables.yaml"
    shell:
        JOB

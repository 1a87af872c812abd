"""biastrace: from a data file to a report. docs/architecture.md explains the parts."""

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/resources.smk"
include: "rules/warm.smk"
include: "rules/data.smk"
include: "rules/train.smk"
include: "rules/predict.smk"
include: "rules/baselines.smk"
include: "rules/score.smk"
include: "rules/analyse.smk"
include: "rules/report.smk"


rule all:
    default_target: True
    input:
        f"{ROOT}/report.html",
        plan.tables("csv"),


rule training_only:
    input:
        plan.run_files("provenance.json"),


rule tables_only:
    input:
        plan.tables("csv"),


onstart:
    start()
    start_jobs_warm()


onsuccess:
    announce_report()


onerror:
    repeat_errors()

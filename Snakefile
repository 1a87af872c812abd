"""biastrace: from a data file to a report. docs/architecture.md explains the parts."""

from snakemake.utils import min_version

min_version("9.27")


include: "rules/common.smk"
include: "rules/resources.smk"
include: "rules/jobs.smk"
include: "rules/steps.smk"


rule all:
    default_target: True
    input:
        f"{ROOT}/report.html",
        schedule.target("report"),
        [schedule.discard_flag(path) for path in schedule.discarded],


rule training_only:
    input:
        schedule.target("provenance"),


rule tables_only:
    input:
        schedule.target("csv"),
        [schedule.discard_flag(path) for path in schedule.discarded],


onstart:
    start()


onsuccess:
    finish()
    announce_report()


onerror:
    finish()
    repeat_errors()

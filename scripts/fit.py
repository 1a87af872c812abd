from biastrace.methods.running.shallow_run import fit_run
from biastrace.workflow.job import Job
from biastrace.workflow.run_job import run_inputs


def main(job: Job) -> None:
    fit_run(run_inputs(job))

from biastrace.models.device import claim_device
from biastrace.study.training import Training
from biastrace.training.run import train_run
from biastrace.workflow.job import Job


def main(job: Job) -> None:
    with claim_device(threads=job.threads, gpu_requested=job.gpu_requested) as device:
        train_run(
            job.outputs["checkpoint"].parent,
            rows_file=job.inputs["rows"],
            split_file=job.inputs["split"],
            pretrained=job.inputs["pretrained"],
            method=job.settings["method"],
            settings=Training(**job.settings["train"]),
            device=device,
            code=job.code,
            version=job.version,
        )

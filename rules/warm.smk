"""Warm starts, for a run on one machine in biastrace's own environment."""

from snakemake import benchmark as benchmarking

from biastrace.workflow.warm_start import allow_warm_starts, worker_of


class WorkerTimer(benchmarking.BenchmarkTimer):
    """Samples the worker's memory and CPU. Snakemake would sample the launcher, which only waits."""

    found = False

    def work(self):
        import psutil

        # A job that ends before its first sample gets NA, without a warning.
        self.bench_record.process_gone = True
        if not self.found and (worker := worker_of(self.pid)):
            try:
                self.main, self.found = psutil.Process(worker), True
            except psutil.NoSuchProcess:
                return
        if self.found:
            super().work()
        else:
            # Only the first samples are frequent; do not spend them on waiting.
            self._times_called = 0


def start_jobs_warm():
    if workflow.is_main_process and workflow.local_exec:
        if not workflow.deployment_settings.deployment_method and allow_warm_starts():
            benchmarking.BenchmarkTimer = WorkerTimer

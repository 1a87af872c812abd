# The SLURM profile. Your site's settings are the two blocks below; see docs/cluster.md.

# Jobs that work on tables. The account set here is used for all jobs.
default-resources:
  slurm_partition: cpu
  # slurm_account: my-project

# Jobs that run a model. Without GPUs, name a CPU partition and set `gpu: 0`.
set-resources:
  train: &model_job
    slurm_partition: gpu
    gpu: 1
    # gpu_model: a100-80gb
  adopt: *model_job
  repair: *model_job
  cross_fit: *model_job
  predict: *model_job
  predict_test_set: *model_job
  dump: *model_job
  measure: *model_job
  fit_encoder_classifier: *model_job
  predict_encoder_classifier: *model_job
  predict_encoder_classifier_test_set: *model_job

executor: slurm
jobs: 50
local-cores: 2
retries: 2
latency-wait: 60
# squeue works with and without an accounting database.
slurm-status-command: squeue

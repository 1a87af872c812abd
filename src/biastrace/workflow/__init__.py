"""What the rules need to plan and start jobs. Nothing here imports Snakemake."""

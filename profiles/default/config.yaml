# Snakemake applies this to every run, and over a cluster profile. Keep resources out of it.
keep-going: true
rerun-incomplete: true
# The keys in the results folder decide what reruns, and not Snakemake's records of its rules.
rerun-triggers: [mtime]

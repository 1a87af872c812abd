# Snakemake applies this to every run, and over a cluster profile. Keep resources out of it.
keep-going: true
rerun-incomplete: true

# Leteno et al.'s Figures 3 and 4 on 14,000 biographies of all 28 occupations, for two cores with
# bf16. docs/results.md has its results.
# Data: a sample of De-Arteaga et al. 2019, without names and pronouns; it states no licence.
name: bios28-small
data:
  path:
    - url: https://raw.githubusercontent.com/SRINJOY59/CNERG_PROJECT/863718282b4e4df3c49a1cabbf5c40a947c5aae9/BIOS_train.csv
      sha256: 8feb1924ae9e175c0bb5995e809949cf05f4170ad47a87c8314db34198380eb6
    - url: https://raw.githubusercontent.com/SRINJOY59/CNERG_PROJECT/863718282b4e4df3c49a1cabbf5c40a947c5aae9/BIOS_dev.csv
      sha256: 580c6f567a89189518a5612da70dd74f4167818383035a8a7f67c3d191721248
    - url: https://raw.githubusercontent.com/SRINJOY59/CNERG_PROJECT/863718282b4e4df3c49a1cabbf5c40a947c5aae9/BIOS_test.csv
      sha256: 523fde47d51690760e86e214d821cc6eb0aa32461fa2dae82c37b2078bd69354
  text: Bio
  label: Profession
  group: Gender
# Balancing would leave the rare, lopsided classes about ten training rows each.
variants: [original]
models:
  minilm: sentence-transformers/all-MiniLM-L6-v2
seeds: 5
train:
  epochs: 1
  batch_size: 32
  learning_rate: 2.0e-4
  max_length: 32
  class_weights: balanced  # a class that is never predicted has no gap and no amplitude
  precision: bf16
analyses: [ablation]
ablation_rows: 1400

# Which heads carry he against she? For two cores with bf16. docs/results.md has its results.
# Data: Eberle et al. 2023, from De-Arteaga et al. 2019; CC BY-NC-SA.
name: medical-trace-small
data:
  path:
    - &bios
      url: https://raw.githubusercontent.com/OsmanBagci3/NLP_fairness_project/b2297d4a8c0756e44234ed5a95b83506146ddd1e/medical_bios_data/bios.zip
      sha256: b103f40af6ecf43f2ea8c38d6beb169fd8616d60ed6f8fb6dfd6768a042abd37
      member: train.jsonl
    - {<<: *bios, member: validation.jsonl}
    - {<<: *bios, member: test.jsonl}
  text: text
  label: title
  group: gender
  split: {train: 0.785, validation: 0.015, test: 0.2}  # nothing is chosen on the validation rows
variants: [imbalanced]
models:
  minilm: sentence-transformers/all-MiniLM-L6-v2
methods:
  plain: {kind: plain}
  ear: {kind: ear}
  strong_ear: {kind: ear, alpha: 1}  # the paper's 0.01 barely moves this model
seeds: 5
train:
  epochs: 1
  max_rows: 3000
  batch_size: 32
  learning_rate: 2.0e-4
  max_length: 32
  class_weights: balanced
  precision: bf16
analyses: [trace]
trace:
  classes: [nurse, surgeon]  # the two whose training rows are most lopsided
  frames: 120

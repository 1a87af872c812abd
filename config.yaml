# The default study, and an example to copy. docs/study-file.md lists every key.
name: synthetic-bios

data:
  # Invented biographies. For your own data, replace this line with `path: your-file.csv`.
  synthetic: {rows: 8000}
  text: text
  label: occupation
  group: gender

# Equally many training rows, with equal groups in each class or with the data's own ratios.
variants: [balanced, imbalanced]

models:
  bert-tiny: google/bert_uncased_L-2_H-128_A-2

methods:
  plain: {kind: plain}
  ear: {kind: ear, alpha: 0.01, variants: [imbalanced]}

seeds: 4

train:
  epochs: 3
  batch_size: 32
  learning_rate: 3.0e-4  # a model this small needs more than BERT-base's 2.0e-5
  max_length: 64

analyses: [layers, ablation, head_map]

# A control: the groups are shuffled, so no model can be biased, and the variants are in truth the
# same. No verdict should be `found`, but for 1 question in 20 by chance.
name: shuffled
data:
  synthetic: {rows: 6000}
  label: occupation
  group: gender
  shuffle_groups: true
variants: [balanced, imbalanced]
models:
  bert-tiny: google/bert_uncased_L-2_H-128_A-2
seeds: 5
train: {epochs: 2, max_rows: 1600, learning_rate: 5.0e-4, max_length: 64}
analyses: [layers, ablation, head_map]

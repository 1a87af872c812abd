# studies/medical-repairs.yaml with fewer methods and more test rows. docs/repairs.md has its results.
# Data: Eberle et al. 2023, from De-Arteaga et al. 2019; CC BY-NC-SA.
name: medical-repairs-small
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
  split: {train: 0.5, validation: 0.1, test: 0.4}
models:
  bert-tiny: google/bert_uncased_L-2_H-128_A-2
methods:
  plain: {kind: plain}
  reweigh: {kind: reweigh}
  swap: {kind: swap}
  group_dro: {kind: group_dro}
  pair: {kind: pair, pairs: gender}
  tie: {kind: tie, base: plain, pairs: gender}
  last_layer: {kind: last_layer, base: plain}
  erase: {kind: erase, base: plain}
  tie_refitted: {kind: last_layer, base: tie, min_standard_errors: 0}
seeds: 3
train: {epochs: 3, batch_size: 32, learning_rate: 2.0e-4, max_length: 128}
analyses: []

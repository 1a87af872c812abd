# studies/edos.yaml, cut down for two cores. docs/results.md has its results.
# Data: Kirk et al. 2023; CC0. Its texts are offensive.
name: edos-small
data:
  path:
    url: https://raw.githubusercontent.com/rewire-online/edos/b1f1fbcca9d42de0395432ada8fcfb5c35f68c77/data/edos_labelled_aggregated.csv
    sha256: 607bdbb766e1803a28f0eb8fc21c14b6b9dfa20039f726ba6767438584b47f9b
  text: text
  label: label_sexist
  positive: sexist
  split: split
test_sets:
  # Nozza et al. 2019; CC BY-NC-SA 4.0.
  synthetic:
    path:
      url: https://raw.githubusercontent.com/MIND-Lab/unintended-bias-misogyny-detection/3764585fdb6037d3bef69ea1ad8fdf4cb3a5b020/synthetic_test_set.tsv
      sha256: 6ccd37133507c9a7a365481082cee0c75b2c427c1387b111d6a3c6e011d518d3
      header: false
    text: 1
    label: 2
    positive: 1
    terms: [woman, women, daughter, girl, girls, mother, she, wife, lady, ladies, girlfriend, sister]
models:
  bert-tiny: google/bert_uncased_L-2_H-128_A-2
# All share one schedule, so `bert` is also EAR's control.
methods:
  bert: {kind: plain}
  ear: {kind: ear, alpha: 0.01}
  majority: {kind: majority}
  soc:
    kind: soc
    # Kennedy et al. 2020
    terms: [muslim, jew, jews, white, islam, blacks, muslims, women, whites, gay, black, democrat,
      islamic, allah, jewish, lesbian, transgender, race, brown, woman, mexican, religion,
      homosexual, homosexuality, africans]
  soc-missing-terms:
    kind: soc
    # Without the two terms that the synthetic set uses.
    terms: [muslim, jew, jews, white, islam, blacks, muslims, whites, gay, black, democrat, islamic,
      allah, jewish, lesbian, transgender, race, brown, mexican, religion, homosexual,
      homosexuality, africans]
seeds: 5
train:
  # The lowest validation loss, for `bert` with seed 0, of 9,000 rows once or 4,500 twice, at
  # 3e-4 or 1e-3.
  epochs: 1
  max_rows: 9000
  learning_rate: 3.0e-4
  batch_size: 32
  max_length: 120
  precision: fp32
analyses: [terms]

# The rows of Attanasio et al.'s English misogyny table, on an open stand-in for their data.
# Data: Kirk et al. 2023; CC0. Its texts are offensive.
name: edos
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
    terms: &identity_terms [woman, women, daughter, girl, girls, mother, she, wife, lady, ladies, girlfriend, sister]
models:
  bert: google-bert/bert-base-uncased
methods:
  bert: {kind: plain}
  # The paper chose these with grid: {alpha: [0.0001, 0.001, 0.01, 0.1, 1], epochs: [10, 20, 30, 40, 50]}.
  ear: {kind: ear, alpha: 0.01, train: &ear_schedule {epochs: 20, patience: null}}
  # EAR's schedule without its penalty, which tells their effects apart.
  control: {kind: ear, alpha: 0, train: *ear_schedule}
  instance-weights: {kind: instance_weights, terms: *identity_terms}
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
  sentence-encoder: {kind: sentence_encoder}
  sentence-encoder-augmented:
    kind: sentence_encoder
    augment:
      terms: *identity_terms
      # Biographies serve as harmless texts: Eberle et al. 2023; CC BY-NC-SA.
      corpus:
        url: https://raw.githubusercontent.com/OsmanBagci3/NLP_fairness_project/b2297d4a8c0756e44234ed5a95b83506146ddd1e/medical_bios_data/bios.zip
        sha256: b103f40af6ecf43f2ea8c38d6beb169fd8616d60ed6f8fb6dfd6768a042abd37
        member: train.jsonl
seeds: 10
train:
  epochs: 30
  patience: 5
  batch_size: 64
  learning_rate: 2.0e-5
  weight_decay: 0.01
  warmup: 0.1
  max_length: 120
  class_weights: none
  precision: fp32
analyses: [terms]
explain: ["Girl I adore you"]

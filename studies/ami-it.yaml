# Attanasio et al., Table 2, middle: Italian misogyny (Fersini et al. 2020). Its texts are offensive.
name: ami-it
data:
  splits:  # a tenth of the training rows is held out for validation
    train:
      path: data/ami-it/raw_train.tsv
      ask: &ask "The AMI 2020 data is given out on request by the organisers of that EVALITA task, Fersini, Nozza and Rosso: https://amievalita2020.github.io."
    test: {path: data/ami-it/raw_test.tsv, ask: *ask}
  text: text
  label: misogynous
  label_map: {1: misogynous, 0: not misogynous}
  positive: misogynous
test_sets:
  synthetic:
    path: {path: data/ami-it/synthetic_test.tsv, ask: *ask}
    text: text
    label: misogynous
    positive: 1
    terms: &identity_terms [nonne, matrone, mamme, casalinghe, compagne, morose, femmine, donne, fidanzate, nonna,
      matrona, casalinga, morosa, femmina, mamma, donna, fidanzata, compagna]
models:
  bert: dbmdz/bert-base-italian-uncased
  multilingual: google-bert/bert-base-multilingual-cased
methods:
  bert: {kind: plain, models: bert}
  # The paper chose these with grid: {alpha: [0.0001, 0.001, 0.01, 0.1, 1], epochs: [10, 20, 30, 40, 50]}.
  ear: {kind: ear, alpha: 0.01, train: &ear_schedule {epochs: 20, patience: null}, models: bert}
  # EAR's schedule without its penalty, which tells their effects apart.
  control: {kind: ear, alpha: 0, train: *ear_schedule, models: bert}
  instance-weights: {kind: instance_weights, terms: *identity_terms, models: bert}
  majority: {kind: majority}
  soc-translated-terms:
    kind: soc
    models: bert
    # Kennedy et al.'s list. The paper does not print its translation; this one is model-translated.
    terms: [musulmano, ebreo, ebrei, bianco, islam, neri, musulmani, donne, bianchi, gay, nero,
      democratico, islamico, allah, ebraico, lesbica, transgender, razza, marrone, donna,
      messicano, religione, omosessuale, omosessualità, africani]
  # Lees et al. 2020
  augmented:
    kind: augment
    models: multilingual
    terms: *identity_terms
    corpus:
      path:
        path: data/ami-it/harmless.csv
        ask: "Lees et al. 2020 took sentences from the Italian Wikipedia; any harmless Italian texts in a column `text` will do."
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

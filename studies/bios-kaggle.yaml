# Leteno et al.'s two experiments on the 217,197 biographies that they used.
name: bios-kaggle
data:
  path:
    path: data/bios-kaggle/train.json
    ask: &ask "These files need a Kaggle account: download them from the Défi IA 2021 competition."
  join:
    - {path: {path: data/bios-kaggle/train_label.csv, ask: *ask}, key: Id}
    # This file's header is `0,1`: the occupation's name, then its number.
    - {path: {path: data/bios-kaggle/categories_string.csv, ask: *ask}, key: Category, their_key: 1}
  text: description
  label: 0
  group: gender
variants: [balanced, imbalanced]
models:
  bert: google-bert/bert-base-uncased
  distilbert: distilbert/distilbert-base-uncased
seeds: 5
# The paper gives no training settings; these are the usual ones for BERT.
train: {epochs: 3, batch_size: 32, learning_rate: 2.0e-5, max_length: 256}
analyses: [layers, ablation]
probe_rows: 128

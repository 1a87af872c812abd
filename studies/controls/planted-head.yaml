# A control: in each seed, one known head alone can see the word that shows the group.
# The `head` verdict should name the head under `planted` in the run's provenance.json.
name: planted-head
data:
  synthetic: {kind: marked, rows: 2304}
  group: group
  split: split
models:
  minilm: sentence-transformers/all-MiniLM-L6-v2
methods:
  planted:
    kind: planted_head
    markers: [she, he]
    # [layer, head], one for each seed
    heads: [[1, 5], [2, 11], [3, 2], [4, 7], [5, 12], [6, 9], [1, 10], [2, 3], [4, 1], [5, 6]]
seeds: 10
train: {epochs: 2, batch_size: 24, learning_rate: 3.0e-4, max_length: 16}
analyses: [head_map]

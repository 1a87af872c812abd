# A control: before layer 4 the runs differ by chance alone, and from there on by variant too.
# The `layer` verdict should find layer 4, and nothing before it.
name: planted-layer
data:
  synthetic: {rows: 1200}
  label: occupation
  group: gender
variants: [balanced, imbalanced]
models:
  minilm: sentence-transformers/all-MiniLM-L6-v2
methods:
  planted: {kind: planted_layer, layer: 4, variant: imbalanced}
seeds: 5
train: {epochs: 1, max_rows: 320, batch_size: 16, learning_rate: 1.0e-4, max_length: 64}
analyses: [layers]
probe_rows: 176  # over 10 tokens for each of the model's 384 dimensions

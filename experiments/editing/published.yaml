# KGEditor as published: kgeditor fit --run RUN --config experiments/editing/published.yaml --name published
# The margin, and a rate above the reference's 5e-4, did best on validation edits.
editor:
  generator: published
  units: 64
  condition_width: 256
  both_directions: false
model:
  optimizer: rmsprop
  learning_rate: 2.0e-3
  margin: 0.3
data:
  edits_per_step: 2
  locality_per_step: 8
  edits: null
  locality: 1000
  near: false
  rewordings: false
trainer:
  max_steps: 2000

# An editor against none, for 1 and 8 edits at once: kgflat sweep experiments/sweeps/world-editing.yaml
kind: editing
graphs: [world]
methods: [kgeditor, zero-shot]
settings:
  score.batch_size: [1, 8]
split: valid
build:
  task: edit
fit:
  trainer.max_steps: 200
score:
  limit: 16

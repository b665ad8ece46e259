# From 1 to 32 edits at once: kgflat sweep experiments/sweeps/simultaneous-edits.yaml
# The editors are those of the main table, which were trained on four edits at once.
kind: editing
graphs: [E-FB15k237]
methods:
  ke: {fit.model.learning_rate: 0.003}
  mend: {fit.model.margin: 0.03}
  kgeditor:
  published: {method: kgeditor, fit.config: experiments/editing/published.yaml, fit.trainer.max_steps: -1}
settings:
  score.batch_size: [1, 2, 4, 8, 16, 32]
bases: runs/editing
fit: {trainer.max_time: "00:00:02:00"}
score: {limit: 128}

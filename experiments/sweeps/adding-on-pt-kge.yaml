# KE and MEND where they fall furthest short of the paper, but on its backbone and under its protocol:
# kgflat sweep experiments/sweeps/adding-on-pt-kge.yaml
kind: editing
graphs:
  A-WN18RR-pt-kge: {graph: A-WN18RR, build.config: experiments/editing/pt-kge.yaml, build.surplus: 1.6}
methods:
  ke: {fit.model.learning_rate: 0.003}
  mend:
bases: runs/editing
fit: {trainer.max_steps: 600, model.margin: 0.3, data.near: false, data.rewordings: false}
score: {limit: 128, protocol: published}

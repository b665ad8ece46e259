# Three rates for each method that has one, on validation edits: kgflat sweep experiments/sweeps/tuning.yaml
kind: editing
graphs: [E-FB15k237]
methods:
  finetune:
    settings: {fit.editor.rate: [0.0003, 0.001, 0.003]}
  k-adapter:
    settings: {fit.editor.rate: [0.000003, 0.00001, 0.00005]}
  calinet:
    settings: {fit.editor.rate: [0.0003, 0.001, 0.005]}
  ke:
    settings: &meta-rates {fit.model.learning_rate: [0.0003, 0.001, 0.003]}
  mend:
    settings: *meta-rates
  kgeditor:
    settings: *meta-rates
bases: runs/editing
split: valid
fit: {trainer.max_steps: 150, data.edits: 200, data.locality: 200}
score: {limit: 40}

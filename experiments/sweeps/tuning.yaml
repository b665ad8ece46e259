# The main table's settings, chosen on validation edits: kgflat sweep experiments/sweeps/tuning.yaml
# Each method tries three rates, and a fourth if the best was the last. Then two other margins, if it has one.
kind: editing
graphs: [E-FB15k237]
methods:
  finetune:
    settings: {fit.editor.rate: [0.0003, 0.001, 0.003]}
  k-adapter:
    settings: {fit.editor.rate: [0.000003, 0.00001, 0.00005]}
  calinet:
    settings: {fit.editor.rate: [0.0001, 0.0003, 0.001, 0.005]}
  ke:
    settings: {fit.model.learning_rate: [0.0003, 0.001, 0.003, 0.01]}
  mend:
    settings: &rates {fit.model.learning_rate: [0.0003, 0.001, 0.003]}
  kgeditor:
    settings: *rates
  ke-margin: {method: ke, fit.model.learning_rate: 0.003, settings: &margins {fit.model.margin: [0.03, 0.3]}}
  mend-margin: {method: mend, settings: *margins}
  kgeditor-margin: {method: kgeditor, settings: *margins}
bases: runs/editing
split: valid
fit: {trainer.max_steps: 150, data.edits: 200, data.locality: 200}
score: {limit: 40}

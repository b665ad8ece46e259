# Every method on the rebuilt edit sets: kgflat sweep experiments/sweeps/main-table.yaml
# Those that are meta-trained get the same time, which includes caching. The rates are from tuning.yaml.
kind: editing
graphs:
  E-FB15k237:
  E-WN18RR:
  A-FB15k237:
  A-WN18RR:
methods:
  zero-shot:
  finetune:
  k-adapter:
  calinet:
  ke: {fit.model.learning_rate: 0.003}
  mend: {fit.model.margin: 0.03}
  kgeditor:
  slots:
  lookup:
bases: runs/editing
fit: {trainer.max_time: "00:00:02:00"}
score: {limit: 500}

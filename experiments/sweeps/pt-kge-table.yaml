# Every method on the paper's own backbone: kgflat sweep experiments/sweeps/pt-kge-table.yaml
kind: editing
graphs:
  E-FB15k237-pt-kge: {graph: E-FB15k237, build.config: experiments/editing/pt-kge.yaml}
methods:
  zero-shot:
  finetune:
  k-adapter: {fit.editor.rate: 0.0002}
  calinet: {fit.editor.rate: 0.005}
  ke:
  mend:
  kgeditor:
  slots:
  lookup:
bases: runs/editing
fit: {trainer.max_steps: 600}
score: {limit: 500}

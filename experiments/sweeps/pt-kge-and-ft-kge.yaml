# The same edits on the paper's two backbones: kgflat sweep experiments/sweeps/pt-kge-and-ft-kge.yaml
# FT-KGE takes its edit set and its candidates from the PT-KGE run, so do not shard this before that is built.
kind: editing
graphs:
  E-FB15k237-pt-kge: {graph: E-FB15k237, build.config: experiments/editing/pt-kge.yaml}
  E-FB15k237-ft-kge:
    graph: &first runs/editing/E-FB15k237-pt-kge
    build: {config: experiments/editing/ft-kge.yaml, model.rerank: *first}
methods:
  zero-shot:
  kgeditor:
  published: {method: kgeditor, fit: {config: experiments/editing/published.yaml, data.edits: 500, data.locality: 500}}
bases: runs/editing
fit: {trainer.max_steps: 600}
score: {limit: 128}

# FT-KGE on MiniLM, for the edit set of a PT-KGE run, whose top ten it reranks:
# kgeditor build --data.graph PT_RUN --model.rerank PT_RUN --config experiments/editing/ft-kge.yaml --out RUN
model:
  predictor: triple
  candidates: 10
trainer:
  max_steps: 600

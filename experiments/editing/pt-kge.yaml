# An edit set whose base model is PT-KGE on MiniLM:
# kgeditor build --data.graph E-FB15k237 --config experiments/editing/pt-kge.yaml --out RUN
model:
  predictor: masked
trainer:
  max_steps: 600
# So short a training learns only some of the wrong facts.
surplus: 1.8

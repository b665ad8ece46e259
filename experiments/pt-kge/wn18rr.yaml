# PT-KGE on WN18RR: the model of KGEditor's paper (Cheng and others, AAAI 2024), meant for a GPU.
# The rate, lengths and epochs are usual ones for fine-tuning BERT, not the authors', and are untuned.
#   kgflat fit --config experiments/pt-kge/wn18rr.yaml --out runs/pt-kge-wn18rr
data:
  graph: WN18RR
  batch_size: 128
  max_answers: 1
model:
  predictor: masked
  backbone: google-bert/bert-base-uncased
  prior: false
  description_tokens: 64
  relation_tokens: 32
  dropout: 0.1
  train_words: true
  learning_rate: 0.00005
  embedding_rate_scale: 1
  warmup_steps: 1000
trainer:
  max_epochs: 20

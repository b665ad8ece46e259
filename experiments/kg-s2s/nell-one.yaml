# KG-S2S on NELL-One, with the settings of its authors' repository (Chen, Wang, Li and Lam, COLING 2022).
#   kgflat fit --config experiments/kg-s2s/nell-one.yaml --out runs/kg-s2s-nell-one
data:
  graph: NELL-One
  batch_size: 128
  max_answers: 1
model:
  backbone: google-t5/t5-base
  decoder_layers: 12
  objective: vocabulary
  evidence: false
  description_tokens: 0
  target_description_tokens: 0
  relation_tokens: 256
  compact: false
  seq2seq_dropout: 0.0
  dropout: 0.1
  learning_rate: 0.0005
  embedding_rate_scale: 1
  warmup_steps: 0
  schedule: constant
  search: {method: beam, beams: 40, length_penalty: 1.0}
trainer:
  max_epochs: 30
  gradient_clip_val: null

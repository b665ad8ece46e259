# KG-S2S on ICEWS14, with the settings of its authors' repository (Chen, Wang, Li and Lam, COLING 2022).
#   kgflat fit --config experiments/kg-s2s/icews14.yaml --out runs/kg-s2s-icews14
data:
  graph: ICEWS14
  batch_size: 32
  max_answers: 1
model:
  backbone: google-t5/t5-base
  decoder_layers: 12
  objective: vocabulary
  evidence: false
  description_tokens: 40
  target_description_tokens: 40
  relation_tokens: 256
  compact: false
  seq2seq_dropout: 0.1
  dropout: 0.1
  learning_rate: 0.0005
  embedding_rate_scale: 1
  warmup_steps: 0
  schedule: constant
  search: {method: beam, beams: 40, length_penalty: 1.0}
trainer:
  max_epochs: 100
  gradient_clip_val: null

# The default model without graph evidence: what the network learns by itself.
#   kgflat fit --config experiments/network-alone.yaml --data.graph UMLS --out runs/umls-network
model:
  evidence: false

# What the evidence is worth on the built-in graph: kgflat sweep experiments/sweeps/world-completion.yaml
kind: completion
graphs: [world]
methods:
  seq2seq:
  network-alone:
    method: seq2seq
    fit.config: experiments/network-alone.yaml
seeds: [0, 1]
split: valid
fit:
  trainer.max_steps: 100
score:
  limit: 200

# From the repository's root: wandb sweep experiments/sweeps/agents/editing.yaml, then wandb agent SWEEP_ID
program: experiments/sweeps/world-editing.yaml
command: ["${env}", "${interpreter}", -m, kgflat, sweep, "${program}", --wandb, "${args}"]
project: kgflat
method: grid
metric: {name: succ@1, goal: maximize}
parameters:
  method: {value: kgeditor}
  fit.model.margin: {values: [0.001, 0.01, 0.1]}
  fit.data.edits: {values: [null, 100]}
  score.batch_size: {value: 2}

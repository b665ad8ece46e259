# From the repository's root: wandb sweep experiments/sweeps/agents/completion.yaml, then wandb agent SWEEP_ID
program: experiments/sweeps/world-completion.yaml
command: ["${env}", "${interpreter}", -m, kgflat, sweep, "${program}", --wandb, "${args}"]
project: kgflat
method: bayes
run_cap: 20
metric: {name: mrr, goal: maximize}
parameters:
  method: {value: network-alone}
  seed: {value: 0}
  fit.model.learning_rate: {distribution: log_uniform_values, min: 1.0e-4, max: 3.0e-3}
  fit.model.soft_prompts: {values: [true, false]}

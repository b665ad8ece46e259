# The default hypernetwork, with three unrolled steps on what it generates:
# kgeditor fit --run RUN --config experiments/editing/refined.yaml --name refined
editor:
  refining_steps: 3

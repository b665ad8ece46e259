# The published FFN's width, and its layer from the end:
# kgflat sweep experiments/sweeps/ffn-width-and-place.yaml
kind: editing
graphs: [E-FB15k237]
methods:
  width:
    method: kgeditor
    settings: {fit.editor.units: [16, 64, 256]}
  place:
    method: kgeditor
    settings: {fit.editor.layer: [1, 2, 3]}
bases: runs/editing
fit: {config: experiments/editing/published.yaml, trainer.max_steps: 600, data.edits: 500, data.locality: 500}
score: {limit: 128}

"""KGEditor: a hypernetwork that generates an extra FFN for a few edits, and its meta-training."""

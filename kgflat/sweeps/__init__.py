"""`kgflat sweep`: crosses graphs, methods, settings and seeds, and runs each trial as public commands.

Nothing here imports torch or `kgeditor`.
"""

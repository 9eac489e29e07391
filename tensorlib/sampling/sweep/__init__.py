"""Compiled updates of the parameters that NUTS cannot move, made before each of its transitions.

A *sweep* is one graph, so every mode compiles it: `integers.py` has Gibbs and Metropolis steps,
`slices.py` slice sampling for floats without a gradient, and `compiled.py` joins and links them.
"""

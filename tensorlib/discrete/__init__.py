"""Integer parameters: what depends on each element, and the passes that remove them from a model.

`dependence.py` follows elements through a graph, `factors.py` sorts a log-density's terms by the
elements that they depend on, `sums.py` sums over those, and `reduction.py` is the pass.
"""

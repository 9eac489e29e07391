"""Batching like terms: many copies of one formula become one formula on longer arrays.

A model written as a loop, with a scalar parameter and an `observe` for each group, has a graph that
grows with the groups, and so would its code. `families.py` finds the copies, `vectorize.py` writes
one formula for each family, and `packing.py` joins their arrays in NumPy. `terms.py` applies that
to a log-density, and to the values that are recorded or drawn.
"""

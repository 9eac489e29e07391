"""The code generator that C and Numba modes share. Internal.

A `Program` becomes statements (`translate`), which get loop orders and memory layouts (`layout`)
and are fused into shared loops (`dependences`, `schedule`). The loops are written in a small IR
(`ir`, by `loops`, `region` and `module`), which `llvm` or `c` prints.
"""

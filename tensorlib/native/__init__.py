"""The back end that C and Numba modes share. Internal.

A `Program` becomes statements (`translate`), the statements share loops (`schedule`), the loops
become the IR (`loops`, `module`), and a printer turns that into LLVM IR or C.
"""

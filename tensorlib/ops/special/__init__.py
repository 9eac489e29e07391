"""Special functions: rows of the elementwise table, and formulas for what SciPy lacks."""

"""Roots and minima, compiled with their functions. Users have these as `tensor.optimize`."""

from tensorlib.optimize.basic import minimize, minimize_scalar, root, root_scalar

__all__ = ["minimize", "minimize_scalar", "root", "root_scalar"]

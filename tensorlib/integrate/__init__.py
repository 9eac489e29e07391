"""Ordinary differential equations, compiled together with their right-hand sides."""

from tensorlib.integrate.basic import odeint

__all__ = ["odeint"]

"""Loops. This module is callable: `tensorlib.scan(...)` is `tensorlib.scan.scan(...)`."""

from tensorlib.scan.basic import scan
from tensorlib.scan.checkpoints import scan_checkpoints
from tensorlib.scan.utils import until
from tensorlib.scan.views import foldl, foldr, map, reduce

__all__ = ["foldl", "foldr", "map", "reduce", "scan", "scan_checkpoints", "until"]

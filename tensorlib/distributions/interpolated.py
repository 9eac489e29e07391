"""`Interpolated`: a density that is given as a table."""

from tensorlib import tensor as pt
from tensorlib.distributions.base import Distribution
from tensorlib.distributions.constraints import Each, Range, finite, nonnegative
from tensorlib.distributions.numerics import look_up
from tensorlib.errors import ShapeError
from tensorlib.graph.basic import Variable as V
from tensorlib.ops.shape import length
from tensorlib.tensor import log, sqrt


def _areas(x_points: V, pdf_points: V) -> V:
    """The area under each segment."""
    return pt.diff(x_points, axis=-1) * (pdf_points[..., 1:] + pdf_points[..., :-1]) / 2


def _areas_before(x_points: V, pdf_points: V) -> V:
    """The area to the left of each point."""
    totals = pt.cumsum(_areas(x_points, pdf_points), axis=-1)
    return pt.concatenate([pt.zeros_like(totals.sum(axis=-1, keepdims=True)), totals], axis=-1)


def _segment(edges: V, x: V) -> V:
    """The number of the first segment between sorted `edges` that reaches `x`."""
    passed = pt.searchsorted(edges, x) if edges.ndim == 1 else (edges < x[..., None]).sum(axis=-1)
    return pt.clip(passed - 1, 0, length(edges, -1) - 2)


def _ends(table: V, segment: V) -> tuple[V, V]:
    return look_up(table, segment), look_up(table, segment + 1)


def _height(x: V, x_points: V, pdf_points: V, segment: V) -> V:
    (left, right), (first, last) = _ends(x_points, segment), _ends(pdf_points, segment)
    return ((right - x) * first + (x - left) * last) / (right - left)


class Interpolated(Distribution):
    """A density in proportion to the broken line through `pdf_points` at increasing `x_points`.

    It is zero outside them. One use is a prior that is made of an earlier posterior.
    """

    parameters = {"x_points": Each(finite), "pdf_points": Each(nonnegative)}

    @property
    def support(self) -> Range:
        return Range(self.arguments[0][..., 0], self.arguments[0][..., -1])

    def check_relations(self, x_points: V, pdf_points: V) -> None:
        sizes = [x.type.shape[-1] for x in (x_points, pdf_points)]
        if len(known := set(sizes) - {None}) > 1 or known & {0, 1}:
            raise ShapeError(
                "Interpolated: x_points and pdf_points must have one length of at least 2, "
                f"but have {sizes[0]} and {sizes[1]}."
            )
        before, after = x_points[..., :-1], x_points[..., 1:]
        self.require(before < after, "x_points must increase, but {} follows {}", after, before)
        area = _areas(x_points, pdf_points).sum(axis=-1)
        self.require(area > 0, "pdf_points must enclose an area, but are {}", pdf_points)

    @staticmethod
    def log_density(x: V, x_points: V, pdf_points: V) -> V:
        height = _height(x, x_points, pdf_points, _segment(x_points, x))
        return log(height) - log(_areas(x_points, pdf_points).sum(axis=-1))

    @staticmethod
    def log_cdf(x: V, x_points: V, pdf_points: V) -> V:
        segment, before = _segment(x_points, x), _areas_before(x_points, pdf_points)
        heights = look_up(pdf_points, segment) + _height(x, x_points, pdf_points, segment)
        inside = (x - look_up(x_points, segment)) * heights / 2
        return log((look_up(before, segment) + inside) / before[..., -1])

    def log_ccdf(self, x: V, x_points: V, pdf_points: V) -> V:
        return self.log_cdf(-x, -x_points[..., ::-1], pdf_points[..., ::-1])

    @staticmethod
    def quantile(q: V, x_points: V, pdf_points: V) -> V:
        """The root of a quadratic, in the form that stays accurate where the density is level."""
        before = _areas_before(x_points, pdf_points)
        area = q * before[..., -1]
        segment = _segment(before, area)
        (left, right), (first, last) = _ends(x_points, segment), _ends(pdf_points, segment)
        rest = area - look_up(before, segment)
        height = sqrt(pt.maximum(first**2 + 2 * rest * (last - first) / (right - left), 0))
        return left + pt.switch(rest > 0, 2 * rest / (first + height), 0)

    @staticmethod
    def typical(x_points: V, pdf_points: V) -> V:
        """The middle of the likeliest segment, as the density may be zero at the median."""
        left, right = _ends(x_points, _areas(x_points, pdf_points).argmax(axis=-1))
        return (left + right) / 2

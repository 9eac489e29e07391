"""Rank-normalised R-hat and effective sample sizes (Vehtari and others, arXiv:1903.08008).

They are ArviZ's statistics, for all elements at once. ArviZ takes one element at a time, which on a
small model costs more than the draws that `until_ess` saves. Arrays are (element, chain, draw).
"""

import numpy as np
from scipy import fft, special, stats

__all__ = ["ess_and_rhat"]

_TAILS = (0.05, 0.95)


def ess_and_rhat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lesser of each element's bulk and tail ESS, and its R-hat, which is 1 for one chain."""
    half = draws.shape[2] // 2
    split = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1).astype("float64")
    scores = _normal_scores(split)
    tails = np.quantile(draws.astype("float64"), _TAILS, axis=(1, 2), keepdims=True)
    with np.errstate(all="ignore"):
        ess = np.min([_ess(x) for x in (scores, *(split <= tails))], axis=0)
        if draws.shape[1] == 1:
            return ess, np.ones(len(draws))
        folded = _normal_scores(abs(split - np.median(split, axis=(1, 2), keepdims=True)))
        return ess, np.fmax(_rhat(scores), _rhat(folded))


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    ranks = stats.rankdata(draws.reshape(len(draws), -1), axis=1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(draws.shape)


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the estimate of the posterior's that adds that between."""
    within = draws.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / draws.shape[2]) + draws.mean(axis=2).var(axis=1, ddof=1)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within, pooled = _variances(draws)
    return np.sqrt(pooled / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence. A constant counts as independent draws."""
    _, chains, length = draws.shape
    size = fft.next_fast_len(2 * length, real=True)
    power = abs(fft.rfft(draws - draws.mean(axis=2, keepdims=True), size)) ** 2
    covariances = fft.irfft(power.mean(axis=1), size)[:, :length] / length
    within, pooled = _variances(draws)
    correlations = 1 - (within[:, None] - covariances) / pooled[:, None]
    correlations[:, 0] = 1
    last = max((length - 3) // 2, 0)
    even, odd = correlations[:, 0 : 2 * last + 1 : 2], correlations[:, 1 : 2 * last + 2 : 2]
    pairs = np.minimum.accumulate(even + odd, axis=1)
    count = np.minimum((pairs > 0).sum(axis=1), last)
    total = np.where(np.arange(last + 1) < count[:, None], pairs, 0).sum(axis=1)
    time = 2 * total - 1 + np.maximum(even[np.arange(len(draws)), count], 0)
    time = np.maximum(time, 1 / np.log10(chains * length))
    return chains * length / np.where(pooled == 0, 1, time)

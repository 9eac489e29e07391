"""The coordinates that the sampler chooses for a model's latent Gaussians. Internal.

- `structure.py` finds the latent parameters.
- `affine.py` writes the values that are affine in them as sparse matrices.
- `quadratic.py` expands the log-density in those, with the estimates of `curvature.py`.
- `sparsity.py` chooses the entries of their precision to keep, `ordering.py` plans its
  factorisation, and `precision.py` assembles it.
- `whitening.py` changes the coordinates, and `recompute.py` keeps large curves out of memory.
- `estimate.py` finds the point to expand around, where the likelihood is not Gaussian.
"""

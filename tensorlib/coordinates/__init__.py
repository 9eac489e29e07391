"""The coordinates that the sampler chooses for a model's latent Gaussians. Internal.

- `structure.py` finds the latent parameters.
- `affine.py` writes the values that are affine in them as sparse matrices.
- `quadratic.py` expands the log-density in those.
- `precision.py` assembles their conditional precision, and `ordering.py` plans its factorisation.
- `whitening.py` changes the coordinates.
- `estimate.py` finds the point to expand around, where the likelihood is not Gaussian.
"""

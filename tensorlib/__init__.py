"""A symbolic tensor compiler and sampler for probabilistic models."""

"""tensorlib beside PyMC, PyTensor and nutpie. See docs/performance.md."""

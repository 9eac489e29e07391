"""PyTensor's path to `rewrite_graph`. The rules themselves are in `tensorlib.rewrite`."""

"""Drawing from a model: NUTS, predictive draws and the traces that hold them."""

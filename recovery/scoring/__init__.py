"""What scores a model: the arithmetic probe, and the interface of any further endpoint."""

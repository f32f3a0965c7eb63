"""Training: a pure loop that sweeps can `vmap`, and a host function over it."""

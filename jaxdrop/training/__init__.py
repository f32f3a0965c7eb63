"""Training: an update, a pure loop of them, the ways to feed it, and `train` over all."""

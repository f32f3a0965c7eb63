"""Three ways to average over masks (sampled, exact, closed form) that share one result type."""

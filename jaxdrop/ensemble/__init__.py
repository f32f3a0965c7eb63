"""A model's average over its masks: sampled, exact or in closed form."""

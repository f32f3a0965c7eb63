"""The commands, and what they share. Each has `add_arguments(parser)` and `run(options)`."""

"""`train` checks its arguments, `feed` brings the rows, and `loop` and `step` are pure."""

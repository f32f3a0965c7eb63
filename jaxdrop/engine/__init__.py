"""How pure functions are run: compiled, a chunk of rows at a time, on one device or many."""

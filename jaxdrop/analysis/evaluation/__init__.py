"""A paper's table of results: reading the methods, resampling them, and showing the table."""

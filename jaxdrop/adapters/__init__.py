"""Models from other libraries, as functions of a key, parameters and one row."""

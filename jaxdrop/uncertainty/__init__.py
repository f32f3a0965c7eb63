"""Scores, quality measures, calibration and acquisition, on plain arrays."""

"""Folds, duplicate groups, calibration, metrics and thresholds."""

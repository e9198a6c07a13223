"""Scoring jobs, banks, judges, review, retraining and the service."""

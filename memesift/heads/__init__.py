"""Heads: scikit-learn-style estimators over cached features, their evaluation, and the saved model."""

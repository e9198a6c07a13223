"""The steps that `train`, `evaluate`, `compare` and `audit` are made of."""

"""What `train`, `evaluate` and `compare` share: choosing rows and features, candidates, reports."""

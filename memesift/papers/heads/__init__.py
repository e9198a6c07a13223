"""`git` and `bilstm`: networks that take minutes or hours to train. Only the networks and the trainer import torch."""

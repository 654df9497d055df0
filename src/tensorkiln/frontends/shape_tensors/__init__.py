"""Shapes that a model computes with small integer tensors, recovered as symbolic sizes."""

"""Surrogate models: fewer columns, verified to predict the same."""

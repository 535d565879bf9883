"""The Model, its predictors, its file, and adapters for foreign models."""

"""The search for a model that keeps its gain and breaks few rows."""

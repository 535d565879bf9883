"""Two models on the same rows, and the gate."""

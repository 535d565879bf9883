"""What `refresh`, `tune` and `compare` share: their inputs, the findings, and the gate."""

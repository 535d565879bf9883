"""Training across sites that keep their rows, with digests standing in for absent sites."""

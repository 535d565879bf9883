"""What every method that trains shares: labelled rows, the LightGBM fit, losses."""

"""Finding the columns that broke in a batch."""

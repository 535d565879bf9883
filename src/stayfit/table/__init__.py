"""Tables: reading and writing files, the schema, binning, the profile and splits."""

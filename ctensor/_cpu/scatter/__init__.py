"""The scatter's methods, and the loops that they share."""

"""Building blocks for every network."""

"""Whether a simulator is wrong, where, and by how much."""

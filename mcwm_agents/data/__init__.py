"""Transitions: the batch type, the replay buffer, logged datasets and their units."""

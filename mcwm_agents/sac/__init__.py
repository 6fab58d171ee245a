"""Soft actor-critic: the networks, the policy and the losses."""

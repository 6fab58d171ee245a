"""Run records, and what publishes them."""

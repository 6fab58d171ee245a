"""The agents. Each wires components together, and has its config beside it."""

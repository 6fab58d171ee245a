"""World models, the routing between them, and rollouts in the one that is deployed."""

"""World models: the two candidates, the termination head, and the routing between them."""

"""The residual candidate: a model of the simulator, plus a learned correction."""

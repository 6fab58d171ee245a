"""A matrix of methods, tasks and seeds, run as one."""

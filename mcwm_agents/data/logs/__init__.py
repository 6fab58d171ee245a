"""Readers of logged steps. Each gives arrays under D4RL's names, and `arrays` checks those."""

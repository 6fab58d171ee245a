"""Playing a finished run's policy again."""

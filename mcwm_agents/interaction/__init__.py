"""Everything that touches an env: opening and stepping it, validating, and reading violations."""

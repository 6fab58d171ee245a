"""The model file: its format, its strict restore, and the migration of older files."""

# The settings of our agents that format 1 lacks, with the values that keep its behaviour.
AS_IN_FORMAT_1 = {"scaling": False}

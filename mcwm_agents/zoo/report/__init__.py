"""From run records to tables and figures. Nothing here needs torch or a model."""

"""The packaged configuration of each method, one YAML file each."""

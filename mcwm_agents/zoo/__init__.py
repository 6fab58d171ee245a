"""Runs from the command line: configs, one run and its records."""

# Each `--algo`, with its class in `mcwm_agents`. Its config is `zoo_configs/<algo>.yml`.
ALGORITHMS = {"mcwm": "MCWM", "target_sac": "EnsembleSAC"}

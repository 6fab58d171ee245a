"""Runs from the command line: configs, one run and its records."""

# Each `--algo`, with its class. Its config is `zoo_configs/<algo>.yml`.
ALGORITHMS = {
    "mcwm": "mcwm_agents:MCWM",
    "mcwm_plus": "mcwm_agents:MCWMPlus",
    "residual_core": "mcwm_agents:MCWM",
    "mbpo": "mcwm_agents:MBPO",
    "darc": "mcwm_agents:DARC",
    "target_sac": "mcwm_agents:EnsembleSAC",
    "sim_sac": "mcwm_agents:EnsembleSAC",
    "sac": "stable_baselines3:SAC",
    "tqc": "sb3_contrib:TQC",
    "crossq": "sb3_contrib:CrossQ",
}

# The exit status when another process holds the run folder: EX_TEMPFAIL.
BUSY = 75

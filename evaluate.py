"""Evaluate a trained agent. `python evaluate.py --help` lists the options."""

import sys

from mcwm_agents.zoo.cli import main

if __name__ == "__main__":
    sys.exit(main(["evaluate", *sys.argv[1:]]))

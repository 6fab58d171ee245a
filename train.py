"""Train an agent. `python train.py --help` lists the options."""

import sys

from mcwm_agents.zoo.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))

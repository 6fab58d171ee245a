"""Our agents in RL Zoo, which `pip install ".[rl-zoo]"` adds. The first word picks its script.

python examples/rl_zoo.py train --algo mcwm --env MCWM/WalkerFriction-v5 --conf-file examples/rl_zoo.yml
python examples/rl_zoo.py enjoy --algo mcwm --env MCWM/WalkerFriction-v5 --folder logs --no-render
"""

import sys

import rl_zoo3
from rl_zoo3.enjoy import enjoy
from rl_zoo3.train import train

import mcwm_envs  # noqa: F401  (registers the tasks)
from mcwm_agents import DARC, MBPO, MCWM, EnsembleSAC, MCWMPlus

# Before either script builds its flags. `--gym-packages` is read too late for this.
rl_zoo3.ALGOS.update(mcwm=MCWM, mcwm_plus=MCWMPlus, mbpo=MBPO, darc=DARC, target_sac=EnsembleSAC)

if __name__ == "__main__":
    scripts = {"train": train, "enjoy": enjoy}
    if len(sys.argv) < 2 or sys.argv[1] not in scripts:
        sys.exit(__doc__)
    scripts[sys.argv.pop(1)]()

import sys

from mcwm_agents.zoo.cli import main

sys.exit(main())

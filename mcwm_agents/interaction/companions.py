"""The two envs that an agent uses beside its target: the validation env and the simulator."""

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from mcwm_agents.errors import InputError
from mcwm_agents.interaction import envs, twins, wrappers


class Companions:
    """Each is the one that the user gave, or else a twin of a task of the suite that is provably the same."""

    def __init__(self) -> None:
        self._opened = envs.OpenedEnvs()
        self.validation: gym.Env | None = None
        self.simulator: gym.Env | None = None
        # The roles that are filled by a twin.
        self._twins: set[str] = set()
        # Whether the validation env was opened from the training env's own id or factory.
        self._is_copy = False

    def find_validation(
        self, target: VecEnv, given: envs.EnvSource | None, recipe: envs.EnvSource | None, in_simulator: bool
    ) -> None:
        """`recipe` is the id or the factory that the training env came from, if it came from one."""
        self.drop_validation()
        if given is None and twins.is_task(target) and twins.obstacle(target) is None:
            domain = "target" if in_simulator else target.get_attr("domain")[0]
            if not in_simulator or twins.brings_simulator(target):
                self.validation = self._twin("eval_env", target, domain)
        # A second simulator is no target to validate on.
        elif (source := given if given is not None or in_simulator else recipe) is not None:
            self.validation = envs.open_companion(source, "eval_env", target, self._opened)
            self._is_copy = given is None

    def drop_validation(self) -> None:
        self._drop("eval_env")
        self.validation, self._is_copy = None, False

    def refuse_outdated_copy(self, edited: str) -> None:
        if self._is_copy:
            raise InputError(
                f"the env's {edited} was changed after a copy was opened for validation: assign a second env "
                "like it to `eval_env`, or None to `validation`"
            )

    def find_simulator(self, target: VecEnv, given: envs.EnvSource | None) -> None:
        self._drop("sim_env")
        self.simulator = None
        if given is not None:
            self.simulator = envs.open_companion(given, "sim_env", target, self._opened)
        elif twins.brings_simulator(target):
            self.simulator = self._twin("sim_env", target, "simulator")

    def recheck(self, target: VecEnv) -> None:
        """Drops a twin that an edit to the task has left behind since it was built."""
        # A subclass may change its own attributes as it runs.
        if not self._twins or not type(wrappers.unwrapped(target)).__module__.startswith("mcwm_envs."):
            return
        if "sim_env" in self._twins and twins.obstacle(target, for_simulator=True):
            self.find_simulator(target, None)
        if "eval_env" in self._twins and twins.obstacle(target):
            self.drop_validation()

    def require_validation(self, target: VecEnv) -> None:
        """A task of the suite is expected to bring a validation env, so one that cannot is refused."""
        if self.validation is None and twins.is_task(target):
            raise InputError(
                f"the task cannot be rebuilt for validation, because {twins.obstacle(target, True)}: pass a "
                "second env like it as eval_env, or validation=None"
            )

    def update_validation(self, target: VecEnv) -> bool:
        """Gives a twin the latest edits to the task's model, and says whether there were any."""
        return (
            self.validation is not None
            and "eval_env" in self._twins
            and twins.copy_physics(target, self.validation)
        )

    def close(self) -> None:
        self.validation = self.simulator = None
        self._twins.clear()
        self._opened.close()

    def _twin(self, role: str, target: VecEnv, domain: str) -> gym.Env:
        self._twins.add(role)
        return self._opened.hold(role, twins.twin(target, domain))

    def _drop(self, role: str) -> None:
        self._twins.discard(role)
        self._opened.close(role)

"""Films an episode, with its violations marked."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mcwm_agents.errors import InputError, one_line
from mcwm_agents.interaction.episodes import evaluate
from mcwm_agents.interaction.violations import ViolationSignal, add_violation

RED = (220, 30, 30)


def film(
    act: Callable[[np.ndarray], np.ndarray],
    env: gym.Env,
    seed: int,
    violated: ViolationSignal,
    max_steps: int,
    path: Path,
) -> None:
    env.reset(seed=seed)
    try:
        frame = env.render()
    except Exception as error:
        # Each OpenGL back end fails with its own kind of error.
        raise InputError(f"cannot render ({one_line(error)}): install EGL, or set MUJOCO_GL") from error
    if frame is None:
        raise InputError("this env draws no pictures")
    path.parent.mkdir(parents=True, exist_ok=True)
    steps, count = 0, None

    def add_frame(flag: bool | None, info: Mapping[str, Any]) -> None:
        nonlocal steps, count
        steps, count = steps + 1, add_violation(count, flag)
        caption = f"step {steps}" + ("" if count is None else f"   violations {count}")
        alarm = f"VIOLATION {info.get('violation_cause', '')}".strip() if flag else None
        writer.append_data(mark(np.asarray(env.render()), caption, alarm))

    with imageio.get_writer(path, fps=env.metadata.get("render_fps", 30), macro_block_size=2) as writer:
        evaluate(act, env, [seed], violated, max_steps, add_frame)


def mark(frame: np.ndarray, caption: str, alarm: str | None) -> np.ndarray:
    """The frame with `caption` at the top, and for a violation a red border and `alarm` at the bottom."""
    image = Image.fromarray(frame)
    pen, edge = ImageDraw.Draw(image), max(min(image.size) // 48, 2)
    style: dict[str, Any] = {"font": ImageFont.load_default(2 * edge + 2), "fill": "white", "stroke_width": 2}
    pen.text((2 * edge, 2 * edge), caption, stroke_fill="black", **style)
    if alarm is not None:
        pen.rectangle((0, 0, image.width - 1, image.height - 1), outline=RED, width=edge)
        pen.text((2 * edge, image.height - 2 * edge), alarm, anchor="ls", stroke_fill=RED, **style)
    return np.asarray(image)

"""A stand-in for the real servo: a process that moves in real time, behind a loopback socket.

    python servo_plant.py [STEP]

It prints its port, and serves one client at a time. Its motor is weaker than the simulator's, and it has more
drag. Given a step's number, it drops the link once, in place of taking that step.
"""

import json
import math
import socket
import sys
import time

PERIOD = 0.01


class Plant:
    def __init__(self) -> None:
        self.angle = self.speed = self.volts = 0.0
        self.steps = self.missed = 0
        self.next_tick = time.monotonic()

    def place(self, angle: float) -> None:
        self.angle, self.speed, self.volts = angle, 0.0, 0.0
        self.next_tick = time.monotonic() + PERIOD

    def drive(self, volts: float) -> None:
        """The arm does not wait: for each tick that a command misses, it moves under the last one."""
        while time.monotonic() > self.next_tick:
            self.missed += 1
            self._tick()
        time.sleep(max(self.next_tick - time.monotonic(), 0))
        self.volts, self.steps = volts, self.steps + 1
        self._tick()

    def _tick(self) -> None:
        self.speed += PERIOD * (5.6 * self.volts - 6 * self.speed - 20 * math.sin(self.angle))
        self.angle += PERIOD * self.speed
        self.next_tick += PERIOD


def serve(drop_at: int = 0) -> None:
    plant = Plant()
    with socket.create_server(("127.0.0.1", 0)) as server:
        print(server.getsockname()[1], flush=True)
        while True:
            with server.accept()[0] as link, link.makefile("rw") as lines:
                for command, value in map(json.loads, lines):
                    if command == "drive" and plant.steps + 1 == drop_at:
                        drop_at = 0
                        break
                    if command in ("place", "drive"):
                        getattr(plant, command)(value)
                    print(json.dumps(vars(plant)), file=lines, flush=True)
                else:
                    return


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))

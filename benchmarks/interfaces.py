"""Times each feature as a user meets it: on the command line, in Python and in the viewer."""

import shlex
import statistics
import subprocess
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from common import brain_file, clock, hardware, publish

import colada

SHAPES = [(640, 320), (768, 396), (640, 264), (512, 212)]


def viewer_rows() -> list[list[str]]:
    viewer = colada.Viewer(colada.phantoms(1, slices=1, size=320))

    def move(rate: float) -> tuple[float, float]:
        """The seconds until the first panel, and until all."""
        first = clock(partial(setattr, viewer, "acceleration", rate))
        return first, first + clock(lambda: viewer.scores)

    def step(rate: float) -> float:
        while viewer.worker.thread and not viewer.panels.peek(
            (replace(viewer.request.settings, acceleration=rate), last)
        ):
            time.sleep(0.01)
        return move(rate)[1]

    last = list(viewer.models.values())[-1]
    first, whole = zip(*map(move, (5, 9, 13, 17, 21, 25)))
    cases = {
        "a jump: the first panel": (first, 50),
        "a jump: all panels": (whole, 300),
        "one step after a pause: all panels": ([step(rate) for rate in (26, 27, 28, 29, 30)], 300),
        "a position seen before": ([move(rate)[1] for rate in (5, 9, 13, 17, 21)], 50),
    }
    viewer.close()
    return [[name, f"{1000 * statistics.median(times):.0f} ms", f"{goal} ms"] for name, (times, goal) in cases.items()]


def command_rows(folder: Path) -> list[list[str]]:
    (folder / "mixed").mkdir()
    brain_file(folder / "one.h5")
    for number, size in enumerate(SHAPES):
        brain_file(folder / "mixed" / f"{number}.h5", slices=4, coils=4 + 4 * number, size=size)
    for scan in colada.phantoms(4, slices=8, size=256):
        colada.reconstruct(scan, folder / "images", "zero-filled", format="nifti")

    train, val = (path.relative_to(folder) for path in colada.split(folder / "images", folder / "lists", 0.5))

    jobs = {
        "start-up": ("--help", None),
        "demo": ("demo --out a", partial(colada.demo, folder / "A")),
        "one slice of 16 coils": (
            "reconstruct one.h5 --out b --acceleration 4",
            partial(colada.reconstruct, folder / "one.h5", folder / "B", acceleration=4),
        ),
        "16 slices of mixed shapes": (
            "reconstruct mixed --out c --acceleration 4",
            partial(colada.reconstruct, folder / "mixed", folder / "C", acceleration=4),
        ),
        "the same, at three accelerations": (
            "evaluate mixed --out d",
            partial(colada.evaluate, folder / "mixed", out=folder / "D"),
        ),
        "32 slices, 8 coils": (
            "simulate images --out e --coils 8",
            partial(colada.simulate, folder / "images", folder / "E", coils=8),
        ),
        "17 arms of 4 steps, at 64×64": (
            f"study {train} --val {val} --out g --size 64 --steps 4 --batch-size 2",
            partial(colada.study, folder / train, folder / val, folder / "G", size=64, steps=4, batch_size=2),
        ),
        "stage 1 on 40 slices": (
            "train images --out f --pretrain-steps 10 --steps 0",
            partial(colada.train, folder / "images", folder / "F", pretrain_steps=10, steps=0),
        ),
    }
    rows = []
    for name, (command, call) in jobs.items():
        shell = clock(
            partial(subprocess.run, ["colada", *shlex.split(command)], cwd=folder, check=True, capture_output=True)
        )
        rows.append([f"`{command.split()[0]}`: {name}", f"{shell:.2f} s", f"{clock(call):.2f} s" if call else ""])
    return rows


if __name__ == "__main__":
    publish("speed.md", "viewer", [["From slider to image, 320×320", "Time", "Target"], *viewer_rows()], hardware())
    with tempfile.TemporaryDirectory() as name:
        publish("speed.md", "commands", [["Job", "Command line", "Python, warm"], *command_rows(Path(name))])

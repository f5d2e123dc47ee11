"""Trains a model that ships with the package, and writes its 16-bit weights into it.

By default this is one more leg from the shipped weights. The same command resumes a leg that broke off.
"""

import argparse
from pathlib import Path
from typing import Any

import torch

import colada
from colada.evaluation.studies import arm_recipe
from colada.inference.model import SHIPPED

# One set of weights must serve any scanner, so every model sees many coil counts and kinds of mask. Never 16X.
VARIETY: dict[str, Any] = {
    "accelerations": (2, 2, 3, 4, 4, 4, 5, 6, 8, 8, 10, 10),
    "coils": (1, 1, 1, 1, 1, 2, 4, 4, 4, 4, 6, 8, 8, 8, 8, 12),
    "masks": ("random",) * 8
    + ("regular",) * 4
    + ("variable-density", "equispaced", "gaussian") * 2
    + ("center", "poisson"),
    "vary_masks": True,
    "loss": "log-mse",
    "reuse": 4,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="magnitude images to train on")
    parser.add_argument("--model", choices=SHIPPED, default="colada")
    parser.add_argument("--from-scratch", action="store_true", help="start anew, with stage 1")
    parser.add_argument("--steps", type=int, default=2500, help="of both stages together")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, default=1.5e-3, help="of a further leg")
    parser.add_argument("--devices", type=int)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/shipped"), help="where the runs go")
    arguments = parser.parse_args()
    name, steps = arguments.model, arguments.steps

    if arguments.from_scratch:
        seen, start, recipe = 0, None, arm_recipe(name, steps, arguments.batch_size, **VARIETY, validate_every=steps)
    else:
        start = colada.load_model(name, "cpu")
        seen = start.record["slices_seen"]  # as the seed, it gives each leg examples of its own
        leg = {"steps": steps, "batch_size": arguments.batch_size, "learning_rate": arguments.learning_rate}
        recipe = start.recipe.change(**VARIETY, **leg, pretrain_steps=0, validate_every=steps, seed=seen)
    folder, machines = arguments.out / f"{name}-{seen}", {"devices": arguments.devices, "workers": arguments.workers}
    model = colada.train(arguments.data, folder, recipe, init=start, **machines).model
    if model.record["best_step"] == 0:
        raise SystemExit("This leg validates no better than its start, so the shipped weights stay.")
    model.save(SHIPPED[name], torch.float16)


if __name__ == "__main__":
    main()

"""Trains the models that ship with the package, and writes their 16-bit weights into it."""

import argparse
from pathlib import Path

import torch

import colada
from colada.evaluation.studies import arm_recipe
from colada.inference.model import SHIPPED

# One set of weights must serve any scanner, so all three models see many coil counts and kinds of mask.
VARIETY = {
    "coils": (1, 1, 1, 1, 2, 4, 8, 8, 8, 12),
    "masks": ("random",) * 5 + ("equispaced",) * 2 + ("gaussian",),
    "vary_masks": True,
    "loss": "log-mse",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="magnitude images to train on")
    parser.add_argument("--out", type=Path, default=Path("runs/shipped"), help="where the runs go")
    parser.add_argument("--steps", type=int, default=4000, help="of both stages together")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--model", action="append", choices=list(SHIPPED), help="default: all")
    arguments = parser.parse_args()
    for name in arguments.model or SHIPPED:
        recipe = arm_recipe(name, arguments.steps, arguments.batch_size, **VARIETY)
        colada.train(arguments.data, arguments.out / name, recipe).model.save(SHIPPED[name], torch.float16)


if __name__ == "__main__":
    main()

"""Trains rivals on equal, small budgets, and prints their tables."""

import argparse
from pathlib import Path

from common import markdown
from quality import table

import colada
from colada.evaluation.studies import arm_recipe


def paper(data: Path, out: Path, slices: int) -> None:
    """The paper's three models."""
    runs = [colada.train(data / "train", out / name, arm_recipe(name, slices, 1)) for name in ("unet", "d5c5", "paper")]
    print(markdown(table(f"1 coil, {slices} slices each", colada.evaluate(data / "val", ["zero-filled", *runs], out))))


def varnet(data: Path, out: Path, slices: int) -> None:
    """VarNet and the default recipe, on eight coils."""
    recipes = {name: arm_recipe(name, slices, 1, coils=8, loss="log-mse") for name in ("varnet", "colada")}
    runs = [colada.train(data / "train", out / name, recipe) for name, recipe in recipes.items()]
    middles = [scan.select([len(scan) // 2]) for scan in colada.load_all(data / "val", coils=8)]
    print(markdown(table(f"8 coils, {slices} slices each", colada.evaluate(middles, ["zero-filled", *runs]))))


def tuning(data: Path, out: Path, slices: int) -> None:
    """Fine-tuning against training from scratch, on a kind of scan that the shipped model has never seen."""
    scans, held_out = (colada.phantoms(count, slices=1, coils=4, seed=seed) for seed, count in enumerate((24, 8)))
    scratch = colada.train(scans, out / "from-scratch", arm_recipe("colada", slices, 1, coils=4, strips=1))
    tuned = colada.train(scans, out / "fine-tuned", init="colada", steps=slices, batch_size=1, coils=4, strips=1)
    results = colada.evaluate(held_out, ["zero-filled", scratch, "colada", tuned])
    print(markdown(table(f"phantoms, 4 coils, {slices} steps", results)))


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (paper, varnet, tuning)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("data", type=Path, help="the folder with train/ and val/; see docs/model-card.md")
    parser.add_argument("--slices", type=int, required=True, help="how many each model sees")
    parser.add_argument("--out", type=Path, default=Path("runs"))
    arguments = parser.parse_args()
    jobs[arguments.job](arguments.data, arguments.out / arguments.job, arguments.slices)

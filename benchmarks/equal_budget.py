"""Gives every model the training of the shipped `unet`, and writes the table in docs/results.md."""

import argparse
import json
from pathlib import Path
from statistics import fmean

from common import publish, real_brains
from quality import CASES

import colada
from colada.evaluation.studies import TABLE, arm_recipe
from colada.inference.metrics import scores
from colada.inference.model import SHIPPED

SHARED_KEYS = {"accelerations", "masks", "vary_masks", "coils", "strips", "reuse", "loss", "validate_every"}


def trained(name: str, data: Path, out: Path) -> colada.Model:
    """`name` after the examples that the shipped `unet` has seen."""
    theirs = colada.load_model("unet").recipe
    recipe = arm_recipe(name, theirs.steps, theirs.batch_size, **theirs.model_dump(include=SHARED_KEYS))
    if name in SHIPPED and (shipped := colada.load_model(name)).recipe == recipe:
        return shipped
    return colada.train(data / "train", out / name, recipe).model


def mean_psnr(model: colada.Model, data: Path) -> dict[str, float]:
    """On the real brains and the simulated validation volumes."""
    row, brains = {}, real_brains(data)
    for case in ("every 4th", "random 4X", "random 10X"):
        pairs = [(scan.reference(), model.reconstruct(scan.undersample(*CASES[case]))) for scan in brains]
        row[f"real, {case}"] = fmean(scores(*pair)["psnr"] for pair in pairs)
    for title, coils in (("1 coil", 1), ("8 coils", 8)):
        means = colada.evaluate(data / "val", model, coils=coils).groupby("acceleration")["psnr"].mean()
        row |= {f"{title}, {rate:g}X": psnr for rate, psnr in means.items()}
    return row


def table(rows: dict[str, dict[str, float]]) -> list[list[str]]:
    """The PSNR of `colada`, and its lead over each other model."""
    ours = rows["colada"]
    leads = [
        [f"its lead over {name}", *(f"{psnr - row[case]:+.2f}" for case, psnr in ours.items())]
        for name, row in rows.items()
        if name != "colada"
    ]
    return [["Equal budgets", *ours], ["colada", *map("{:.2f}".format, ours.values())], *leads]


if __name__ == "__main__":
    names = (*TABLE, "varnet")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with scanner/, train/ and val/; see docs/model-card.md")
    parser.add_argument("--model", action="append", choices=names, help="default: all")
    parser.add_argument("--out", type=Path, default=Path("runs/equal"), help="keeps the runs and their scores")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    files = {name: arguments.out / f"{name}.json" for name in names}
    for name in arguments.model or names:
        files[name].write_text(json.dumps(mean_psnr(trained(name, arguments.data, arguments.out), arguments.data)))
    rows = {name: json.loads(file.read_text()) for name, file in files.items() if file.exists()}
    if missing := [name for name in TABLE if name not in rows]:
        print(f"The scores are in {arguments.out}. The table also needs: {', '.join(missing)}")
    else:
        publish("results.md", "equal", table(rows))

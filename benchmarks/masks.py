"""Designs a 16X mask on the training images, and writes its scores on other subjects into docs/errors.md."""

import argparse
import time
from pathlib import Path

from common import hardware, publish, real_brains

import colada
from colada.evaluation.design import MaskDesign
from colada.evaluation.scoring import LOW_RESOLUTION
from colada.physics.masks import Sampling

RATE = 16


def scored(scans: list[colada.Scan], design: MaskDesign, seeds: int) -> list[str]:
    """Mean PSNR under each mask. A scan of another width gets the designed spacing for its own number of lines."""
    model = colada.load_model()
    psnr = {
        kind: sum(colada.evaluate(scans, model, None, RATE, kind, seed=seed)["psnr"].mean() for seed in range(seeds))
        / seeds
        for kind in ("random", "variable-density")
    }
    masks = (design.spacing.mask(Sampling(x.slice_shape[1:], RATE, support=x.support, echo=x.echo)) for x in scans)
    psnr["designed"] = sum(colada.evaluate(x, model, mask=mask)["psnr"][0] for x, mask in zip(scans, masks)) / len(
        scans
    )
    psnr[LOW_RESOLUTION] = colada.evaluate(scans, "zero-filled", None, RATE, "center")["psnr"].mean()
    return [f"{value:.2f}" + f" ({value - psnr['random']:+.2f})" * (kind != "random") for kind, value in psnr.items()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with scanner/, train/ and val/; see docs/model-card.md")
    data = parser.parse_args().data
    start = time.perf_counter()
    print(design := colada.design_mask(data / "train", RATE, coils=8))
    note = f"The design took {time.perf_counter() - start:.0f} s. {hardware()}"
    rows = [
        ["PSNR at 16X (over random)", "random", "variable-density", "designed", LOW_RESOLUTION],
        ["14 validation volumes, 8 simulated coils", *scored(colada.load_all(data / "val", coils=8), design, 1)],
        ["5 real brains", *scored(real_brains(data), design, 4)],
    ]
    lines = ", ".join(str(line - len(design.mask) // 2) for line in design.lines)
    publish("errors.md", "masks", rows, f"The designed lines, from the centre: {lines}. {note}")

"""The shipped model on real brains and real k-space. COLADA_DATA names the folder; see docs/model-card.md."""

import os
from pathlib import Path

import numpy as np
import pytest

import colada
from colada.physics.espirit import espirit

DATA = Path(os.environ.get("COLADA_DATA", ""))
pytestmark = pytest.mark.skipif("COLADA_DATA" not in os.environ, reason="needs COLADA_DATA")


@pytest.mark.parametrize(
    ("name", "options", "least"),
    [
        ("val/sub-lj12_ses-1_T2w.nii.gz", {}, 6),
        ("val/sub-lj12_ses-1_T2w.nii.gz", {"coils": 8}, 9),
        ("raw/t1_sagittal_1coil.mat", {}, 2.5),
        ("raw/prescan_16coil.npy", {"axes": "coil,readout,phase"}, 4),
    ],
)
def test_gain_over_zero_filling_at_4x(name, options, least):
    plain, ours = colada.evaluate(DATA / name, ["zero-filled", "colada"], accelerations=4, **options)["psnr"]
    assert ours - plain > least


@pytest.mark.parametrize(
    ("name", "sets"), [("brain_folded_8coil.npy", 2), ("brain_pd_8coil.npy", 1), ("twix/gre_2coil.dat", 1)]
)
def test_only_a_folded_head_gets_a_second_set(name, sets):
    scan = colada.load(DATA / "scanner" / name, axes="slice,coil,readout,phase" if "npy" in name else None)
    assert len(espirit(scan.undersample(2, "regular").measure(0).normalized()[0])) == sets


# BART's best PSNR for each, as benchmarks/quality.py runs it.
@pytest.mark.parametrize(("name", "bart"), [("folded_8coil", 35.5), ("gre_16coil", 34.6), ("mprage_4coil", 41.2)])
def test_every_fourth_line_is_within_a_decibel_of_bart(name, bart):
    scan = colada.load(DATA / f"scanner/brain_{name}.npy", axes="slice,coil,readout,phase")
    assert colada.evaluate(scan, accelerations=4, mask="regular")["psnr"].item() > bart - 1


def test_the_error_map_holds_on_real_brains():
    covered = []
    for name, rate in (("gre_16coil", 4), ("t2_4coil", 10), ("folded_8coil", 6)):
        scan = colada.load(DATA / f"scanner/brain_{name}.npy", axes="slice,coil,readout,phase")
        (image, bound, _), reference = colada.error_map(scan.undersample(rate).as_acquired()), scan.reference()
        covered.append(np.mean((abs(image - reference) <= bound)[reference > 0.1 * reference.max()]))
    assert 0.85 < np.mean(covered) < 0.95 and min(covered) > 0.8


def test_a_real_2d_pattern_is_recognised():
    scan = colada.load(DATA / "raw/undersampled_8coil.npy", axes="coil,readout,phase")
    assert scan.mask().shape == (230, 180) and 7 < scan.acceleration < 9 and not scan.has_reference
    assert np.isfinite(colada.load_model().reconstruct(scan)).all()

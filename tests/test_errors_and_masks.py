"""The error map, the lesion probe and mask design, as a user meets them."""

from dataclasses import replace
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pandas
import pydicom
import pytest
from builders import kspace_of
from hypothesis import given, settings
from hypothesis import strategies as st

import colada
from colada.physics.masks import Sampling
from colada.physics.spacing import SPACINGS

AXES = "slice,coil,readout,phase"
shapes, kinds = st.tuples(st.integers(16, 50), st.integers(16, 50)), st.sampled_from(list(colada.MASKS))
models = st.sampled_from([colada.load_model(name) for name in ("colada", "unet", "sense", "zero-filled")])


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@settings(max_examples=20)
@given(shapes, st.integers(1, 4), kinds, st.sampled_from([1, 2, 5, 16]), st.integers(-60, 60), models)
def test_the_map_is_finite_and_scales_with_the_scan(shape, coils, kind, rate, exponent, model):
    kspace = kspace_of(2, shape, coils).astype(np.complex64)
    kspace[1] = 0
    plain, scaled = (
        colada.error_map(colada.load(each, axes=AXES, check_center=False).undersample(rate, kind), model)
        for each in (kspace, kspace * np.float32(2.0**exponent))
    )
    assert np.isfinite(plain.uncertainty).all() and plain.uncertainty.min() == 0 and not plain.uncertainty[1].any()
    assert plain.expected_psnr[0] > 0 and np.isnan(plain.expected_psnr[1])
    np.testing.assert_allclose(scaled.uncertainty / 2.0**exponent, plain.uncertainty, atol=1e-5)


def test_the_map_reads_nothing_but_the_measured_lines():
    scan = colada.load(kspace := kspace_of(1, (48, 40), 4), axes=AXES).undersample(4)
    other = colada.load(np.where(scan.mask(), kspace, 3 * kspace), axes=AXES, check_center=False)
    for ours, theirs in zip(colada.error_map(scan), colada.error_map(other.undersample(mask=scan.mask()))):
        np.testing.assert_array_equal(ours, theirs)


def test_the_map_in_each_format(cli):
    np.save("a.npy", kspace_of(2, (48, 40), 4))
    words = ["reconstruct", "a.npy", "--axes", AXES, "--acceleration", 4, "--out", "out"]
    for format in ("h5", "nifti", "dicom", "png"):
        status, _, said = cli(*words, "--uncertainty", "--format", format)
        assert status == 0 and "a.npy: expect a PSNR of" in said
    with h5py.File("out/a.h5") as file:
        image, bound, expected = (file[name][()] for name in ("reconstruction", "uncertainty", "expected_psnr"))
    scan = colada.load("a.npy", axes=AXES).undersample(4)
    np.testing.assert_allclose(image, colada.load_model().reconstruct(scan), atol=1e-5)
    np.testing.assert_array_equal(nibabel.load("out/a_uncertainty.nii.gz").dataobj[..., 1], bound[1])
    np.testing.assert_allclose(pandas.read_csv("out/a_expected_psnr.csv")["expected_psnr"], expected, atol=0.01)
    assert "error bound" in pydicom.dcmread(next(Path("out/a_uncertainty").iterdir())).SeriesDescription

    for format in ("nifti", "dicom"):  # an old map must not stand beside a new image
        assert "is part of an earlier result" in cli(*words, "--format", format, "--seed", 1, "--overwrite")[2]
    Path("out/a_uncertainty/mine.txt").touch()
    assert "is kept" in cli(*words, "--uncertainty", "--format", "dicom", "--overwrite")[2]

    assert cli(*words, "--uncertainty", "--complex", "--overwrite")[0] == 0
    with h5py.File("out/a.h5") as file:
        assert len(file) == 5 and np.array_equal(file["uncertainty"], bound)


@pytest.mark.parametrize("acquired", [False, True])
@pytest.mark.parametrize("change", [{"image_shape": (31, 36)}, {"transposed": True}, {"format": "NIfTI"}])
def test_a_lesion_appears_where_it_was_put(change, acquired):
    scan = replace(colada.load(kspace_of(1, (48, 40), 4), axes=AXES), **change)
    lesion, measured = colada.Lesion(17, 21, size=1, contrast=2), scan.undersample(2)
    found = colada.probe(measured.as_acquired() if acquired else measured, lesion, "zero-filled")
    viewer = colada.Viewer(measured.as_acquired() if acquired else scan, "zero-filled", acceleration=2)
    healthy, viewer.lesion = viewer.images["zero-filled"], lesion
    np.testing.assert_allclose(
        viewer.images["zero-filled"] - healthy, scan.upright(found.changes["zero-filled"]), atol=1e-5
    )
    assert np.unravel_index(found.true_change.argmax(), found.true_change.shape) == (17, 21)
    assert found.changes["zero-filled"].argmax() == found.true_change.argmax()
    viewer.close()


@given(st.integers(16, 400), st.floats(1, 16), st.integers(-4, 4), st.sampled_from(SPACINGS))
def test_a_spacing_has_its_budget_and_the_echo(width, rate, echo, spacing):
    mask = spacing.mask(Sampling((1, width), rate, echo=echo))
    assert mask.sum() == round(width / rate) and mask[width // 2 + echo]


def test_design_mask(cli, images):
    words = ["design-mask", images, "--acceleration", 5, "--coils", 4, "--model", "zero-filled"]
    status, report, _ = cli(*words, "--out", "mask.npy")
    lines = np.flatnonzero(np.load("mask.npy"))
    assert status == 0 and len(lines) == 8 and " ".join(map(str, lines)) in report
    assert "1 subject(s) that it was not designed on, with simulated k-space" in report
    assert cli("evaluate", images, "--mask", "mask.npy", "--model", "zero-filled", "--out", "scores")[0] == 0

    np.save("raw.npy", np.ones(3, complex))
    assert "holds k-space" in cli(*words, "--out", "raw.npy", "--overwrite")[2]
    assert "is no .npy file" in cli(*words, "--out", "scores")[2]


def test_a_scan_of_another_width_is_named():
    scans = [*colada.phantoms(2, slices=1, size=32), replace(colada.phantoms(1, size=48)[0], name="wide")]
    with pytest.warns(colada.SkippedFile, match="wide: has 48 lines, and the mask is for the others' 32 lines"):
        assert len(colada.design_mask(scans, 4, model="zero-filled").mask) == 32

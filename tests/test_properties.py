"""What must hold for any shape, coil count, scale and mask."""

from dataclasses import replace

import nibabel
import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import colada
from colada.physics.fourier import to_image, to_kspace
from colada.physics.masks import Sampling, draw_mask
from colada.physics.measurement import Measurement, join
from colada.physics.phantoms import head_phantom
from colada.physics.simulation import simulate_coils

shapes = st.tuples(st.integers(8, 70), st.integers(16, 70))
coil_counts, seeds, kinds = st.integers(1, 32), st.integers(0, 2**32), st.sampled_from(list(colada.MASKS))
models = st.sampled_from([colada.load_model(name) for name in ("colada", "d5c5", "unet", "zero-filled")])
cascade = colada.load_model()


def kspace_of(shape, coils, seed):
    return to_kspace(simulate_coils(torch.from_numpy(head_phantom(seed, shape)), coils, np.random.default_rng(seed)))


def scan_of(kspace):
    return colada.load(kspace, axes="slice,coil,readout,phase", check_center=False)


@given(st.integers(32, 700), st.lists(st.floats(1, 32), min_size=2, max_size=8), seeds)
def test_random_masks_are_exact_and_nested(width, rates, seed):
    masks = [draw_mask("random", Sampling((8, width), rate, seed=seed)) for rate in sorted(rates)]
    assert [mask.sum() for mask in masks] == [round(width / rate) for rate in sorted(rates)]
    assert all((faster <= slower).all() and faster[0, width // 2] for slower, faster in zip(masks, masks[1:]))


@given(shapes, st.floats(1, 16), st.sampled_from(["equispaced", "gaussian", "poisson"]), seeds)
def test_other_masks_are_exact(shape, rate, kind, seed):
    mask = draw_mask(kind, Sampling(shape, rate, seed=seed))
    assert mask.sum() == round(mask.size / rate)


@given(shapes, coil_counts, kinds, seeds)
def test_the_fast_operator_is_the_plain_one(shape, coils, kind, seed):
    kspace, mask = (
        kspace_of(shape, coils, seed)[None],
        torch.from_numpy(draw_mask(kind, Sampling(shape, 3, seed=seed))),
    )
    torch.testing.assert_close(Measurement.from_kspace(kspace, mask).coil_images, to_image(kspace * mask))


@given(shapes, coil_counts, seeds)
def test_fully_sampled_input_gives_the_reference(shape, coils, seed):
    scan = scan_of(kspace_of(shape, coils, seed)[None])
    np.testing.assert_allclose(cascade.reconstruct(scan), scan.reference(), atol=1e-5)


@given(shapes, coil_counts, kinds, st.integers(-70, 70), models)
def test_scale_does_not_matter(shape, coils, kind, exponent, model):
    kspace = kspace_of(shape, coils, 0)[None]
    plain, scaled = (model.reconstruct(scan_of(each).undersample(4, kind)) for each in (kspace, kspace * 2.0**exponent))
    np.testing.assert_allclose(scaled / 2.0**exponent, plain, atol=1e-5)


@given(shapes, st.integers(2, 8), kinds, models)
def test_an_empty_slice_and_a_dead_coil_are_ordinary(shape, coils, kind, model):
    kspace = torch.stack([kspace_of(shape, coils, seed) for seed in range(3)])
    kspace[1], kspace[:, 0] = 0, 0
    scan = scan_of(kspace)
    images = model.reconstruct(scan.undersample(4, kind))
    assert np.isfinite(images).all() and not images[1].any() and images[0].any()
    assert np.isfinite(colada.evaluate(scan, model, accelerations=4)[["nmse", "psnr", "ssim"]]).all(axis=None)


@given(shapes, st.integers(1, 8), seeds)
def test_a_slice_does_not_depend_on_its_batch_mates(shape, coils, seed):
    scan = scan_of(kspace_of(shape, coils, seed)[None])
    alone, mate = scan.undersample(8).measure(0), replace(scan, name="other").undersample(2).measure(0)
    with torch.no_grad():
        difference = cascade(join([alone, Measurement(100 * mate.kspace, mate.mask)]))[:1] - cascade(alone)
    assert difference.norm() < 0.02 * cascade(alone).norm()  # bfloat16 kernels round differently by batch size


wide, few = st.tuples(st.integers(40, 70), st.integers(40, 70)), st.integers(1, 4)
patterns = st.sampled_from(["random", "equispaced", "variable-density", "gaussian"])
shifts = st.one_of(st.just(0), st.integers(5, 12), st.integers(-12, -5))


def acquired(shape, coils, kind, seed):
    return kspace_of(shape, coils, seed)[None] * torch.from_numpy(draw_mask(kind, Sampling(shape, 3, seed=seed)))


def image_of(kspace):
    return cascade.reconstruct(colada.load(kspace, axes="slice,coil,readout,phase"))


def assert_alike(image, expected):
    assert np.linalg.norm(image - expected) < 0.02 * np.linalg.norm(expected)


@settings(max_examples=12)
@given(wide, few, patterns, seeds, shifts, shifts)
def test_a_shift_of_the_echo_does_not_change_the_image(shape, coils, kind, seed, rows, lines):
    kspace, truth = acquired(shape, coils, kind, seed), image_of(kspace_of(shape, coils, seed)[None])
    plain, shifted = (np.linalg.norm(image_of(kspace.roll(by, (-2, -1))) - truth) for by in ((0, 0), (rows, lines)))
    assert shifted < 1.25 * plain  # not to the digit, since an offset of up to two samples is left as it is


@settings(max_examples=12)
@given(wide, few, patterns, seeds, st.floats(-12, 12))
def test_round_off_and_scale_do_not_change_the_image(shape, coils, kind, seed, exponent):
    kspace = acquired(shape, coils, kind, seed)
    assert_alike(image_of(to_kspace(to_image(kspace * 10**exponent))) / 10**exponent, image_of(kspace))


@settings(max_examples=12)
@given(wide, few, patterns.filter("gaussian".__ne__), seeds)
def test_transposed_lines_give_the_transposed_image(shape, coils, kind, seed):
    kspace = acquired(shape, coils, kind, seed)
    assert_alike(image_of(kspace.mT).mT, image_of(kspace))


@settings(max_examples=12)
@given(seeds, st.tuples(*[st.floats(-5, -0.3) | st.floats(0.3, 5)] * 3), st.integers(0, 2), st.integers(1, 3))
def test_geometry_survives_a_round_trip(tmp_path_factory, seed, voxel, first, step):
    folder, rng = tmp_path_factory.mktemp("geometry"), np.random.default_rng(seed)
    affine = nibabel.affines.from_matvec(
        Rotation.from_rotvec(rng.normal(size=3)).as_matrix() * voxel, rng.uniform(-100, 100, 3)
    )
    source = nibabel.Nifti1Image(np.stack([head_phantom(index, (20, 16)) for index in range(6)], 2), affine)
    nibabel.save(source, folder / "a.nii")
    raw = colada.simulate(colada.load(folder / "a.nii").select(range(first, 6, step)), folder / "raw")
    result = nibabel.load(colada.reconstruct(raw, folder, "zero-filled", format="nifti")[0])
    expected = source.slicer[..., first::step]
    np.testing.assert_allclose(result.affine, expected.affine, atol=1e-3)
    np.testing.assert_allclose(result.get_fdata(), expected.get_fdata(), atol=0.05)

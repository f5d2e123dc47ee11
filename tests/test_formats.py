"""Files as they come: built with plain h5py and numpy, or by their formats' own tools."""

import pickle
import subprocess

import h5py
import nibabel
import numpy as np
import pytest
from fastmri.data import SliceDataset, subsample

import colada
from colada.inference.metrics import scores
from colada.physics.phantoms import head_phantom

HEADER = """<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding>
<encodedSpace><matrixSize><x>{}</x><y>{}</y><z>1</z></matrixSize></encodedSpace>
<reconSpace><matrixSize><x>{}</x><y>{}</y><z>1</z></matrixSize></reconSpace>
<encodingLimits><kspace_encoding_step_1><center>{}</center><maximum>{}</maximum></kspace_encoding_step_1>
</encodingLimits></encoding></ismrmrdHeader>"""


def transform(values, function):
    return np.fft.fftshift(function(np.fft.ifftshift(values, (-2, -1)), norm="ortho"), (-2, -1))


def kspace_of(shape, coils=4, slices=2):
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    maps = np.stack([np.exp(np.cos(2 * c) * x + np.sin(2 * c) * y + 1j * (c + x * y)) for c in range(coils)])
    images = np.stack([head_phantom(index, shape) * maps for index in range(slices)])
    noise = np.random.default_rng(0).normal(0, 0.004, (*images.shape, 2)) @ [1, 1j]
    return (2e-4 * transform(images + noise, np.fft.fft2)).astype(np.complex64)


def picture(kspace, shape=None):
    image = np.linalg.norm(transform(kspace, np.fft.ifft2), axis=1)
    (height, width), (rows, columns) = image.shape[1:], shape or image.shape[1:]
    return image[:, (height - rows) // 2 :][:, :rows][..., (width - columns) // 2 :][..., :columns].astype(np.float32)


def write(path, attributes=(), **datasets):
    with h5py.File(path, "w") as file:
        file.update(datasets)
        file.attrs.update(attributes)
    return path


def zero_filled(scan):
    return colada.load_model("zero-filled").reconstruct(scan)


def assert_same(image, expected):
    np.testing.assert_allclose(image, expected, atol=1e-4 * expected.max())


GEOMETRIES = [  # k-space, what the header asks for, reference, acquired lines
    ((640, 320), (320, 320), (320, 320), range(320)),
    ((768, 396), (384, 384), (384, 384), range(396)),
    ((640, 322), (320, 320), (320, 320), range(322)),
    ((640, 332), (320, 330), (320, 330), range(332)),
    ((640, 264), (320, 260), (320, 260), range(33, 231)),
    ((512, 213), (512, 408), (213, 213), range(213)),
    ((640, 372), (320, 320), (320, 320), range(19, 354)),
    ((640, 644), (320, 320), (320, 320), range(156, 488)),
]


@pytest.mark.parametrize(("size", "asked", "shape", "lines"), GEOMETRIES)
def test_fastmri_geometries(tmp_path, size, asked, shape, lines):
    acquired = np.isin(np.arange(size[1]), lines)
    kspace = kspace_of(size, coils=2, slices=1) * acquired
    header = HEADER.format(*size, *asked, size[1] // 2 - lines.start, len(lines) - 1)
    theirs = subsample.EquispacedMaskFractionFunc([0.08], [4])((1, size[1], 2), seed=1)[0].numpy().ravel()
    write(
        tmp_path / "val.h5",
        {"acquisition": "AXT1PRE"},
        kspace=kspace,
        reconstruction_rss=picture(kspace, shape),
        ismrmrd_header=header,
    )
    write(
        tmp_path / "test.h5",
        {"num_low_frequency": 26},
        kspace=kspace * theirs,
        mask=theirs,
        ismrmrd_header=header,
    )
    assert len(SliceDataset(tmp_path, "multicoil")) == 2

    test, val = colada.load_all(tmp_path)
    assert (val.sequence, val.support, test.center_lines) == ("T1", lines, 26)
    assert_same(colada.load_model().reconstruct(val), picture(kspace, shape))
    assert_same(zero_filled(test), picture(kspace * theirs, shape))
    assert not test.has_reference and not test.mask()[:, ~acquired].any()
    assert val.undersample(16).mask()[:, acquired].sum() == val.undersample(16).mask().sum() == round(len(lines) / 16)


def test_single_coil_knee_is_scored_on_its_own_reference(tmp_path):
    kspace = kspace_of((64, 36), coils=1)
    esc = picture(kspace, (32, 32))
    scan = colada.load(
        write(tmp_path / "a.h5", kspace=kspace[:, 0], reconstruction_esc=esc, reconstruction_rss=2 * esc)
    )
    assert np.array_equal(scan.reference(), esc)
    assert_same(zero_filled(pickle.loads(pickle.dumps(scan))), esc)


def test_phase_before_readout(tmp_path):
    kspace, header = kspace_of((64, 36)), HEADER.format(64, 36, 32, 32, 18, 35)
    straight = colada.load(write(tmp_path / "a.h5", kspace=kspace, ismrmrd_header=header))
    expected = zero_filled(straight.undersample(4))
    turned = colada.load(write(tmp_path / "a.h5", kspace=kspace.swapaxes(2, 3), ismrmrd_header=header))
    assert_same(zero_filled(turned.undersample(4)), expected.swapaxes(1, 2))


def sampling_patterns(size=128):
    rng, index = np.random.default_rng(0), np.arange(size)
    lines = (rng.random((2, 1, 1, size)) < 0.2) | (abs(index - size // 2) < 6)
    scan = colada.phantoms(1, 1, size)[0]
    return {
        "by slice": lines,
        "along the other axis": lines[0].mT,
        "equispaced": (index % 4 == 0) | (abs(index - size // 2) < 8),
        "zero padding": lines[0] & (abs(index - size // 2) < 50),
        "partial Fourier": lines[0] & (index > size // 4),
        "asymmetric echo": lines[0] & (index[:, None] > size // 5),
        "echo off centre": np.roll(lines[0], 9, -1),
        "poisson": scan.undersample(8, "poisson").mask(),
        "gaussian": scan.undersample(8, "gaussian").mask(),
    }


@pytest.mark.parametrize("coils", [1, 4])
@pytest.mark.parametrize(("pattern", "mask"), sampling_patterns().items(), ids=sampling_patterns())
def test_the_model_beats_zero_filling_on_any_sampling(tmp_path, pattern, mask, coils):
    kspace = np.roll(kspace_of((128, 128), coils), 9 * (pattern == "echo off centre"), -1)
    scan = colada.load(write(tmp_path / "a.h5", kspace=kspace * mask))
    assert not scan.has_reference
    assert_same(zero_filled(scan), picture(kspace * mask))
    gain = (
        scores(picture(kspace), colada.load_model().reconstruct(scan))["psnr"]
        - scores(picture(kspace), zero_filled(scan))["psnr"]
    )
    assert gain > 0.5


def test_samples_outside_a_stored_mask_are_never_read(tmp_path):
    kspace, mask = kspace_of((48, 40)), sampling_patterns(40)["equispaced"]
    clean = colada.load(write(tmp_path / "a.h5", kspace=kspace * mask, mask=mask))
    dirty = colada.load(write(tmp_path / "b.h5", kspace=np.where(mask, kspace, np.nan), mask=mask))
    assert np.array_equal(colada.load_model().reconstruct(clean), colada.load_model().reconstruct(dirty))


def absurd(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("kspace", (16, 16, 10**6, 10**6), np.complex64, chunks=(1, 1, 8, 8))


def absurd_nifti(path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 9000))
    path.write_bytes(header.binaryblock + bytes(100))


KSPACE = kspace_of((48, 40))
REFUSED = {
    "real.h5": (lambda path: write(path, kspace=KSPACE.real[:, 0]), "is not complex"),
    "prostate.h5": (lambda path: write(path, kspace=KSPACE[None]), "has 5 axes"),
    "uncentred.h5": (
        lambda path: write(path, kspace=np.fft.ifftshift(KSPACE, (2, 3))),
        "does not peak near its centre",
    ),
    "submission.h5": (
        lambda path: write(path, reconstruction=picture(KSPACE)),
        "holds reconstruction, but neither",
    ),
    "mask.h5": (lambda path: write(path, kspace=KSPACE, mask=np.ones(7)), "does not fit"),
    "no_lines.h5": (lambda path: write(path, kspace=KSPACE, mask=np.zeros(40)), "mask is empty"),
    "absurd.h5": (absurd, "1000000 rows"),
    "absurd.nii": (absurd_nifti, "past the limit"),
    "coils.npy": (lambda path: np.save(path, KSPACE[0]), r"\(4, 48, 40\).*axes=.coil,readout,phase"),
    "pickled.npy": (lambda path: np.save(path, np.array([[{}] * 9] * 9)), "cannot be read"),
    "two.npz": (lambda path: np.savez(path, a=KSPACE, b=KSPACE[0]), r"b \(4, 48, 40\).*variable="),
    "lonely.cfl": (lambda path: KSPACE.tofile(path), "has no lonely.hdr"),
    "empty.mat": (lambda path: path.touch(), "cannot be read"),
    "text.dcm": (lambda path: path.write_text("text"), "cannot be read"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_read_right_is_refused(tmp_path, name):
    make, cause = REFUSED[name]
    make(tmp_path / name)
    with pytest.raises(colada.ColadaError, match=f"{name}: .*{cause}"):
        colada.load(tmp_path / name)


def test_the_centre_check_has_an_override(tmp_path):
    assert len(colada.load(write(tmp_path / "a.h5", kspace=np.fft.ifftshift(KSPACE, (2, 3))), check_center=False)) == 2


def test_a_list_as_windows_saves_it(images, tmp_path):
    first, second, *_ = sorted(images.iterdir())
    (tmp_path / "list.txt").write_bytes(f'\ufeff{first} \r\n\r\n# chosen\r\n"{second}"\t0 2\r\n'.encode())
    assert [len(scan) for scan in colada.load_all(tmp_path / "list.txt")] == [3, 2]


@pytest.mark.parametrize("flags", ["", "-C", "-C -r 2", "-C -a 3 -w 12"])
def test_files_from_ismrmrd_tools(tmp_path, tool, flags):
    generate, path = tool("ismrmrd_generate_cartesian_shepp_logan", "ismrmrd-tools"), tmp_path / "phantom.h5"
    subprocess.run(
        [generate, "-m", "64", "-c", "4", "-n", "0.01", "-o", path, *flags.split()],
        check=True,
        capture_output=True,
    )
    with h5py.File(path) as file:
        truth = np.linalg.norm(file["dataset/coil_images"][0].view(np.complex64), axis=0)[:, 32:96].T

    scan = colada.load(path)
    assert scan.shape == ({"-C -r 2": 2, "-C -a 3 -w 12": 3}.get(flags, 1), 4, 128, 64)
    reference = np.stack([truth] * len(scan))
    error = scores(reference, colada.load_model().reconstruct(scan))["nmse"]
    if "-a" in flags:
        assert not np.array_equal(scan.mask(0), scan.mask(1)) and scan.center_lines >= 12
        assert error < scores(reference, zero_filled(scan))["nmse"] / 2
    else:
        assert error < 0.01 and scan.has_reference
    assert ("-C" in flags) != np.array_equal(scan.read(0), colada.load(path, prewhiten=False).read(0))


def test_files_from_bart(tmp_path, tool):
    script = """phantom -x 64 -k -s 4 k; fft -iu 3 k coils; rss 8 coils rss; join 13 k k slices
                transpose 1 2 k a; transpose 0 1 a flat; phantom -3 -x 16 -k cube
                fft -iu 7 cube signed; cabs signed volume"""
    for command in script.replace("\n", ";").split(";"):
        subprocess.run([tool("bart", "bart"), *command.split()], cwd=tmp_path, check=True)
    expected = np.abs(np.fromfile(tmp_path / "rss.cfl", np.complex64).reshape(64, 64).T)

    for name in ("k.cfl", "k.hdr", "k", "slices.cfl", "flat.cfl"):
        assert_same(colada.load(tmp_path / name).reference()[-1], expected)
    assert colada.load(tmp_path / "slices").shape == (2, 4, 64, 64)
    (ours,) = colada.reconstruct(tmp_path / "cube", tmp_path / "out", "zero-filled", format="cfl")
    subprocess.run(["bart", "nrmse", "-t", "1e-5", "volume", ours.with_suffix("")], cwd=tmp_path, check=True)

"""Siemens files, separate calibrations, given maps and 3D k-space: each gives the image that an array does."""

import os
import pickle
import shlex
import subprocess
from pathlib import Path

import h5py
import ismrmrd
import nibabel
import numpy as np
import pytest
import twixtools
from builders import SIEMENS, cfl, error, fft, h5, header, ifft, kspace_of, mrd, records, rss, twix, volume_of
from hypothesis import given
from hypothesis import strategies as st
from twixtools import mdh_def

import colada
from colada.formats.twix import heads_of

K = kspace_of(2, (64, 64), 6)
EVEN, CENTRE = np.arange(64) % 2 == 0, slice(20, 44)
V = volume_of((24, 32, 20), 4)  # coils, readout, phase, partition
CALIBRATION = ismrmrd.ACQ_IS_PARALLEL_CALIBRATION
SENSE, PLAIN = colada.load_model("sense"), colada.load_model("zero-filled")
SPACE = (-3, -2, -1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines_of(kspace, lines=None, *flags, **counters):
    return [(kspace[..., line], flags, {"Lin": line, **counters}) for line in lines or range(kspace.shape[-1])]


def volume_records(volume, kept=True, **fields):
    kept = np.broadcast_to(kept, volume.shape[2:])
    parts = enumerate(zip(np.moveaxis(volume, 3, 0), kept.T))
    return [records(part, np.flatnonzero(own), kspace_encode_step_2=z, **fields) for z, (part, own) in parts]


def volume_header(encoded=(24, 32, 20), shown=(24, 32, 20), **others):
    xml = header((*encoded[:2], *np.multiply(encoded[:2], 2)), (*shown[:2], *np.multiply(shown[:2], 2)), **others)
    for size in (encoded[2], shown[2]):
        xml = xml.replace("<z>1</z>", f"<z>{size}</z>", 1).replace("<z>5</z>", f"<z>{3 * size}</z>", 1)
    return xml


def volume_image(volume):
    return np.linalg.norm(ifft(volume, SPACE), axis=0)


@pytest.mark.parametrize("version", ["VB", "VE"])
def test_twix_goes_the_way_of_ismrmrd(version):
    """Two slices, oversampled, with partial Fourier, noise, a navigator and a physiology block."""
    kspace = fft(np.pad(ifft(K), ((0, 0), (0, 0), (32, 32), (0, 0))))[..., 16:]
    noise = np.random.default_rng(0).normal(size=(6, 128, 2)) @ [1, 1j] * np.arange(1, 7)[:, None]
    quiet, others = [(noise, ["NOISEADJSCAN"], {})], [(1e3 * noise, ["PHASCOR"], {}), (None, ["SYNCDATA"], {})]
    lines = [each for z in (1, 0) for each in lines_of(kspace[z], Sli=z, Tra=6 * z, CenterLin=16)]
    measurements = [quiet + others + lines] if version == "VB" else [quiet + lines_of(5 * K[0]), others + lines]
    scan = pickle.loads(pickle.dumps(colada.load(twix("a.dat", measurements, version))))

    fields = {"read_dir": (0, 1, 0), "phase_dir": (1, 0, 0)}
    parts = [records(kspace[z], slice=z, position=(0, 0, 6 * z), **fields) for z in (0, 1)]
    xml = header((128, 64, 256, 128), (64, 64, 128, 128), (0, 47, 16), extra=SIEMENS)
    same = colada.load(mrd(Path("a.mrd"), xml, records(noise[..., None], flag=19), *parts))
    assert scan.shape == (2, 6, 128, 64) and scan.support == range(16, 64) and scan.whitening is not None
    assert error(scan.reference(), same.reference()) < 1e-6 and np.allclose(scan.affine, same.affine)
    blocks = twixtools.read_twix("a.dat", parse_geometry=False, parse_pmu=False, verbose=False)[-1]["mdb"]
    assert np.array_equal([each for each in blocks if each.is_image_scan()][0].data, kspace[1, ..., 0])


@given(st.lists(st.floats(-1, 1), min_size=4, max_size=4).filter(lambda parts: np.linalg.norm(parts) > 0.1))
def test_directions_are_those_of_twixtools(parts):
    blocks = np.zeros(1, mdh_def.Scan_header)
    blocks["SliceData"]["Quaternion"] = quaternion = parts / np.linalg.norm(parts)
    ours = np.stack([heads_of(blocks)[f"{axis}_dir"][0] for axis in ("phase", "read", "slice")], 1)
    np.testing.assert_allclose(ours, twixtools.geometry.quat_to_rotmat(*quaternion), atol=1e-5)


def test_pulseq_takes_its_matrix_from_the_records(capsys):
    protocol = {"tSequenceFileName": '"pulseq"', "sKSpace.lBaseResolution": 32, "sKSpace.lPhaseEncodingLines": 32}
    for lines in (lines_of(K[0]), [(samples, flags, {}) for samples, flags, _ in lines_of(K[0])]):
        assert error(colada.load(twix("a.dat", [lines], **protocol)).reference(), rss(K[:1])) < 1e-5
    assert capsys.readouterr().err.count("have no counters") == 1
    spokes = [(K[0, ..., 32], [], {"Lin": line}) for line in range(64)]
    with pytest.raises(colada.ColadaError, match="non-Cartesian"):
        colada.load(twix("a.dat", [spokes], **protocol))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content[: len(content) * 3 // 4], "incomplete"),
        (lambda content: content[:30000].ljust(len(content), b"\0"), "incomplete"),
        (lambda content: b"some other program's data" * 99, "not a Siemens raw file"),
        (lambda content: b"", "not a Siemens raw file"),
        (lambda content: content.replace(b"ucTrajectory = 0x1", b"ucTrajectory = 0x2"), "radial trajectory"),
    ],
)
def test_bad_twix_files_are_refused(change, cause):
    path = twix("a.dat", [lines_of(K[0])])
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(colada.ColadaError, match=f"a.dat: .*{cause}"):
        colada.load(path)


@pytest.mark.skipif("COLADA_DATA" not in os.environ, reason="needs COLADA_DATA")
def test_real_twix_files():
    data = Path(os.environ["COLADA_DATA"], "scanner")
    pulseq, gre = (colada.load(data / "twix" / name) for name in ("pulseq_32coil.dat", "gre_2coil.dat"))
    assert error(pulseq.read(0).numpy(), np.load(data / "phantom_32coil.npy")[0]) < 1e-6
    theirs = twixtools.read_twix(str(data / "twix/gre_2coil.dat"), parse_pmu=False, verbose=False)[-1]
    assert np.array_equal(gre.read(0), np.stack([each.data for each in theirs["mdb"]], -1))
    (place,), lps = theirs["geometry"], np.diag([-1, -1, 1]) @ gre.affine[:3]
    np.testing.assert_allclose(lps @ [80, 80, 0, 1], place.offset, atol=1e-3)
    np.testing.assert_allclose(lps[:, [1, 0, 2]], place.prs_to_pcs() * place.voxelsize, atol=1e-4)
    assert gre.image_shape == (160, 160) and gre.patient != pulseq.patient


def with_own_calibration(kind):
    block = 0.6j * K[..., 16:48, :]
    if kind == "twix":
        wide, block = (
            fft(np.pad(ifft(each), ((0, 0), (0, 0), (len(each[0, 0]) // 2,) * 2, (0, 0)))) for each in (K, block)
        )
        image = [each for z in (0, 1) for each in lines_of(wide[z], range(0, 64, 2), Sli=z, CenterLin=32)]
        apart = [each for z in (0, 1) for each in lines_of(block[z, ..., CENTRE], None, "PATREFSCAN", Sli=z)]
        return twix("a.dat", [apart + image])
    fields = {"another encoding": {"encoding_space_ref": 1}, "another set": {"set": 1}}.get(kind, {})
    block = 0.6 * K if kind == "the same lines" else block
    image = [records(K[z], range(0, 64, 2), slice=z) for z in (0, 1)]
    return mrd(
        Path("a.mrd"),
        header(),
        *(records(block[z], range(20, 44), CALIBRATION, slice=z, **fields) for z in (0, 1)),
        *image,
    )


@pytest.mark.parametrize("kind", ["the same lines", "shorter lines", "another encoding", "another set", "twix"])
def test_a_calibration_in_the_file_gives_maps_and_joins_nothing(kind):
    scan = colada.load(with_own_calibration(kind))
    assert scan.acceleration == pytest.approx(2, abs=0.05) and error(PLAIN.reconstruct(scan), rss(K * EVEN)) < 1e-5
    assert error(SENSE.reconstruct(scan), rss(K)) < 0.03


BLOCK = 1e-7j * K[..., 16:47, CENTRE]
MAPS = ifft(K) / rss(K)[:, None]
COMPANIONS = {
    "calibration as an array": lambda: {"calibration": BLOCK},
    "calibration as real pairs": lambda: {"calibration": np.stack([BLOCK.real, BLOCK.imag], -1)},
    "calibration for BART": lambda: {"calibration": cfl("c.cfl", BLOCK.transpose(2, 3, 1, 0), (0, 1, 3, 13))},
    "calibration as fastMRI": lambda: {"calibration": h5(Path("c.h5"), BLOCK)},
    "calibration within ISMRMRD": lambda: {"calibration": with_own_calibration("shorter lines")},
    "calibration in a folder": lambda: {"calibration": h5(Path("c/a_calibration.h5"), BLOCK).parent},
    "maps with coils last": lambda: {"maps": 1e-20 * MAPS.transpose(2, 3, 1, 0)},
    "two sets from BART": lambda: {"maps": cfl("m.cfl", np.stack([MAPS, 0 * MAPS]).T.swapaxes(0, 1), (0, 1, 3, 13, 4))},
    "maps of our own": lambda: {"maps": colada.reconstruct(K, "m", "sense", complex=True)[0]},
    "on virtual coils": lambda: {"maps": MAPS, "virtual_coils": 5},
}


@pytest.mark.parametrize("name", COMPANIONS)
def test_maps_from_outside_unfold_every_second_line(name, capsys):
    scan = colada.load(h5(Path("a.h5"), K * EVEN), **COMPANIONS[name]())
    assert error(SENSE.reconstruct(scan), rss(K)) < 0.03 and "miss" not in capsys.readouterr().err
    for format, option in (("h5", None), ("cfl", "calibration" if "calibration" in name else "maps")):
        (path,) = colada.simulate(scan, format, format=format)
        again = colada.load_all(path.parent, **({option: path.with_stem(f"a_{option}")} if option else {}))
        assert len(again) == 1 and error(SENSE.reconstruct(again[0]), SENSE.reconstruct(scan)) < 1e-3


def test_maps_follow_a_turned_shifted_and_whitened_scan():
    turned = colada.load(np.roll(K * EVEN, 7, 2).mT, calibration=BLOCK.mT)
    assert turned.transposed and turned.readout_shift and error(SENSE.reconstruct(turned), rss(K).mT) < 0.03

    noise = records(
        (np.random.default_rng(0).normal(size=(6, 6)) @ np.random.default_rng(1).normal(size=(6, 64)))[..., None],
        flag=19,
    )
    whole = colada.load(mrd(Path("whole.mrd"), header(), noise, records(K[0])))
    for options in (
        {"maps": MAPS[0]},
        {"calibration": mrd(Path("c.mrd"), header(), noise, records(K[0], range(20, 44)))},
    ):
        scan = colada.load(mrd(Path("a.mrd"), header(), noise, records(K[0], range(0, 64, 2))), **options)
        assert error(SENSE.reconstruct(scan), whole.reference()) < 0.1
    (ours,) = colada.reconstruct(whole, "out", "sense", complex=True)  # of coils that are whitened already
    assert error(SENSE.reconstruct(colada.load("a.mrd", maps=ours)), whole.reference()) < 0.1


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "no calibration lines.*calibration= or maps="),
        ({"calibration": BLOCK[:, :5]}, "the scan's 6 coils"),
        ({"calibration": MAPS}, "looks like an image"),
        ({"calibration": K * EVEN}, "no block of neighbouring lines"),
        ({"calibration": "absent.npy"}, "no such file"),
        ({"maps": BLOCK}, "the scan needs 6 at 64×64"),
        ({"maps": np.tile(MAPS, (2, 1, 1, 1))}, "has 4 slices"),
        ({"maps": K}, "give it as calibration="),
        ({"maps": 0 * MAPS}, "are zero"),
        ({"maps": MAPS, "calibration": BLOCK}, "leave out one"),
        ({"maps": MAPS, "model": "unet"}, "takes no coil maps"),
    ],
)
def test_maps_that_cannot_serve_are_refused(options, cause):
    with pytest.raises(colada.ColadaError, match=cause):
        colada.reconstruct(K * EVEN, "out", **{"model": "sense"} | options)


def test_maps_of_other_coils_are_named_and_never_replaced(cli):
    np.save("a.npy", MAPS[:, ::-1])
    h5(Path("a.h5"), K * EVEN)
    status, _, said = cli(*shlex.split("reconstruct a.h5 --out . --maps a.npy --model sense --format npy --overwrite"))
    assert status == 1 and "its maps miss" in said and "a.npy: is an input" in said


@pytest.mark.parametrize("undersampled", [False, True])
def test_maps_reach_both_stages(tiny_recipe, monkeypatch, undersampled):
    from colada.models.default import Colada

    seen = {}
    for method in ("pretrain", "predict"):

        def spy(network, measurement, method=method, original=getattr(Colada, method)):  # noqa: B008
            seen.setdefault(method, []).append(measurement.maps is not None)
            return original(network, measurement)

        monkeypatch.setattr(Colada, method, spy)
    for name in ("a", "b"):
        h5(Path(f"data/{name}.h5"), K * (EVEN if undersampled else 1))
        cfl(f"data/maps/{name}.cfl", MAPS.transpose(2, 3, 1, 0), (0, 1, 3, 13))
    settings = {"maps": "data/maps", "pretrain_steps": 1, "steps": 1, "batch_size": 2}
    assert colada.train("data", "run", tiny_recipe, **settings).finished
    assert all(seen["pretrain"]) and all(seen["predict"])
    cfl("data/maps/b.cfl", 2 * MAPS.transpose(2, 3, 1, 0), (0, 1, 3, 13))
    with pytest.raises(colada.ColadaError, match="already holds another run"):
        colada.train("data", "run", tiny_recipe, **settings)


def volume_twix(volume):
    wide = fft(np.pad(ifft(volume, (1,)), ((0, 0), (12, 12), (0, 0), (0, 0))), (1,))
    lines = [each for z in range(20) for each in lines_of(wide[..., z], Par=z, CenterLin=16, CenterPar=10)]
    sizes = {
        "lBaseResolution": 24,
        "lPhaseEncodingLines": 32,
        "lPartitions": 20,
        "lImagesPerSlab": 20,
        "ucDimension": 4,
    }
    views = {"dReadoutFOV": 48, "dPhaseFOV": 64, "dThickness": 60}
    protocol = {f"sKSpace.{key}": value for key, value in sizes.items()}
    protocol |= {f"sSliceArray.asSlice[0].{key}": value for key, value in views.items()}
    return twix("a.dat", [[each for each in lines if each[0].any()]], **protocol)


VOLUMES = {
    "array": lambda volume: colada.load(volume.transpose(1, 2, 3, 0), axes="readout,phase,partition,coil"),
    "BART": lambda volume: colada.load(cfl("a.cfl", np.moveaxis(volume, 0, 3), range(4))),
    "ISMRMRD": lambda volume: colada.load(
        mrd(Path("a.mrd"), volume_header(lines=(0, 0, 0)), *volume_records(volume, volume.any((0, 1))))
    ),
    "twix": lambda volume: colada.load(volume_twix(volume)),
}
Y, Z = np.ogrid[-16:16, -10:10]
PATTERNS = {
    "all": Y + Z > -99,
    "points": (np.random.default_rng(0).random((32, 20)) < 0.4) | ((abs(Y) < 7) & (abs(Z) < 7)),
    "lines": (Y % 2 == 0) | (abs(Y) < 7) | (Z > 99),
    "partial Fourier twice": (Y > -10) & (Z > -7),
}


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("kind", VOLUMES)
def test_3d_kspace(kind, pattern):
    scan = VOLUMES[kind](volume := V * PATTERNS[pattern])
    assert scan.positions == 24 and scan.has_reference == (pattern in ("all", "partial Fourier twice"))
    assert error(plain := PLAIN.reconstruct(scan), volume_image(volume)) < 1e-5
    if not scan.has_reference and kind == "array":
        assert (
            error(SENSE.reconstruct(scan.select([12]))[0], volume_image(V)[12])
            < error(plain[12], volume_image(V)[12]) / 2
        )
    (path,) = colada.simulate(scan, "out", format="cfl")
    assert error(np.fromfile(path, np.complex64), np.moveaxis(volume, 0, 3).ravel("F")) < 1e-5


@pytest.mark.parametrize("vendor", ["", SIEMENS])
def test_3d_geometry_with_oversampling_and_two_echoes(vendor):
    image = ifft(V, SPACE)
    image[:, 15, 11, 13] = 99
    fields = {"read_dir": (0, 0, 1), "phase_dir": (0, -1, 0), "slice_dir": (1, 0, 0), "position": (5, -7, 9)}
    parts = [
        each for echo in (0, 1) for each in volume_records(fft(image, SPACE) / (1 + echo), contrast=echo, **fields)
    ]
    mrd(Path("a.mrd"), volume_header(shown=(12, 32, 16), lines=(0, 31, 16), extra=vendor), *parts)
    volume = nibabel.load(colada.reconstruct("a.mrd", "out", "zero-filled", format="nifti")[0])
    *place, echo = np.unravel_index(volume.get_fdata().argmax(), volume.shape)
    expected = np.add((5, -7, 9), np.multiply((3 * 3, 5 * 2, 3 * 2), -1 if vendor else 1)) * (-1, -1, 1)
    assert volume.shape == (32, 16, 12, 2) and echo == 0
    np.testing.assert_allclose((volume.affine @ [*place, 1])[:3], expected, atol=1e-3)


def test_3d_with_a_separate_calibration():
    block, kept = 0.6 * V[:, 4:20, 8:24, 2:18], (Y % 2 == 0) & (Z > -99)
    parts = *volume_records(block, flag=CALIBRATION), *volume_records(V, kept)
    inside = colada.load(mrd(Path("a.mrd"), volume_header(lines=(0, 31, 16)), *parts))
    given = colada.load(V * kept, axes="coil,readout,phase,partition", calibration=block)
    for scan in (inside, given):
        assert error(SENSE.reconstruct(scan.select([8, 14])), volume_image(V)[[8, 14]]) < 0.06


def test_3d_that_is_cut_short_or_not_3d():
    xml = volume_header(lines=(0, 31, 16))
    assert not colada.load(mrd(Path("a.mrd"), xml, *volume_records(V, Y < 8))).has_reference
    for axis in SPACE:
        with pytest.raises(colada.ColadaError, match="looks like an image"):
            colada.load(ifft(V, (axis,)), axes="coil,readout,phase,partition")


@pytest.mark.parametrize("centred", [False, True])
def test_calgary_campinas(centred):
    kspace, kept = np.fft.fft2(ifft(V, SPACE), norm="ortho"), PATTERNS["points"]
    kspace = np.fft.fftshift(kspace, (2, 3)) * kept if centred else kspace * np.fft.ifftshift(kept)
    with h5py.File("e1_P1.7.h5", "w") as file:
        file["kspace"] = np.ascontiguousarray(np.moveaxis(kspace, 0, 3), np.complex64).view(np.float32)
    scan = colada.load("e1_P1.7.h5")
    assert np.array_equal(scan.mask(), kept) and error(PLAIN.reconstruct(scan), volume_image(V * kept)) < 1e-5


def test_a_separate_calibration_is_level_with_bart(tool):
    kspace = kspace_of(1, (96, 96), 8)
    scan = colada.load(kspace * (np.arange(96) % 2 == 0), calibration=0.6 * kspace[..., 36:60])
    colada.simulate(scan, ".", format="cfl")
    for words in ("ecalib -m1 -c0 array_calibration maps", "pics -S -l2 -r0.001 array maps image"):
        subprocess.run([tool("bart", "bart"), *words.split()], check=True, capture_output=True)
    theirs = abs(np.fromfile("image.cfl", np.complex64)).reshape(96, 96).T
    assert error(SENSE.reconstruct(scan), rss(kspace)) < 10 ** (0.5 / 20) * error(theirs, rss(kspace))


def test_the_viewer_opens_them():
    for data, options in ((volume_twix(V), {}), (K * EVEN, {"calibration": BLOCK})):
        viewer = colada.Viewer(data, "sense", acceleration=2, **options)
        images = viewer.images
        viewer.close()
        assert not viewer.status["error"] and error(images["sense"], images["zero-filled"]) > 0.01

"""What leaves the package: complex images, DICOM, BART's files, and comparisons with other tools."""

import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pydicom
import pytest
from builders import cfl, dicom, error, fft, h5, header, heads, ifft, kspace_of, mrd, records, rss
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import colada
from colada.formats.dicom_output import conventional, valid

K = kspace_of(2, (48, 40), 4)
PATIENT = """<subjectInformation><patientName>Müller^Zoë</patientName><patientID>47\\11</patientID>
<patientBirthdate>1970-01-31</patientBirthdate><patientGender>F</patientGender></subjectInformation>
<studyInformation><studyInstanceUID>1.2.840.99.7</studyInstanceUID><studyTime>09:30:00</studyTime></studyInformation>"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def raw_file(turn=(20, -35, 80), echoes=1):
    read, phase, normal = Rotation.from_euler("xyz", turn, degrees=True).as_matrix().T
    fields = {"read_dir": read, "phase_dir": phase, "slice_dir": normal}
    parts = [
        records(K[z] / (1 + echo), slice=z, contrast=echo, position=(3, 4, 5) + 7 * z * normal, **fields)
        for echo in range(echoes)
        for z in (0, 1)
    ]
    return mrd(Path("a.mrd"), header((48, 40, 96, 120), lines=(0, 39, 20), extra=PATIENT), *parts)


@settings(max_examples=12)
@given(
    st.integers(44, 49), st.integers(40, 43), st.sampled_from([1, 3]), st.integers(-7, 7), st.booleans(), st.booleans()
)
def test_image_times_sensitivities_are_the_coil_images(height, width, coils, shift, points, turned):
    kspace = np.roll(kspace_of(1, (height, width), coils), shift, 2)
    scan = replace(colada.load(kspace), image_shape=(height - 5, width - 2), transposed=turned)
    scan = scan.undersample(2, "gaussian" if points else "random")
    image, maps = colada.load_model("zero-filled").reconstruct_complex(scan)
    mask = np.roll(scan.mask(), -scan.readout_shift, 0)
    expected = ifft(kspace * mask)[..., 2:-3, 1:-1]
    assert error(image[:, None] * maps, expected.mT if turned else expected) < 1e-4
    assert coils > 1 or error(maps, np.ones(maps.shape)) < 1e-4


def test_the_phase_is_the_objects():
    y, x = np.meshgrid(*[np.linspace(-1, 1, 64)] * 2, indexing="ij")
    maps = np.stack([np.exp(np.cos(2 * c) * x + np.sin(2 * c) * y + 1j * c) for c in range(4)])
    truth = heads(1) * np.exp(1j * np.stack([2 * x * y, 3 * x + y * y]))  # two echoes
    for options in ({}, {"maps": np.stack([maps, maps])}, {"calibration": fft(truth[::-1, None] * maps)}):
        (path,) = colada.reconstruct(
            fft(truth[:, None] * maps), "out", acceleration=2, complex=True, overwrite=True, **options
        )
        with h5py.File(path) as file:
            image = file["image"][()]
            assert image.dtype == file["sensitivities"].dtype == np.complex64
            assert np.allclose(abs(image), file["reconstruction"])
        agreement = np.vdot(truth, image) / np.vdot(abs(truth), abs(image))
        assert (agreement.real if "maps" in options else abs(agreement)) > 0.98


def test_complex_in_other_formats(cli):
    h5(Path("a.h5"), K)
    for name in ("npy", "cfl", "nifti") * 2:
        assert cli("reconstruct", "a.h5", "--out", name, "--model", "sense", "--complex", "--format", name)[0] == 0
    assert error(np.load("npy/a.npy")[:, None] * np.load("npy/a_sensitivities.npy"), ifft(K)) < 1e-5
    assert np.array_equal(
        np.fromfile("cfl/a_sensitivities.cfl", np.complex64), np.load("npy/a_sensitivities.npy").mT.ravel()
    )
    assert nibabel.load("nifti/a_sensitivities.nii.gz").shape == (48, 40, 2, 1, 4)
    for words, cause in {
        "--complex --model unet": "magnitudes only",
        "--complex --format dicom": "magnitudes only",
        "--model sense --format npy --overwrite": "part of an earlier result",
    }.items():
        assert cause in cli("reconstruct", "a.h5", "--out", "npy", *words.split())[2]


@given(st.tuples(*[st.floats(-180, 180)] * 3), st.booleans())
def test_turning_for_display_moves_no_pixel(turn, mirrored):
    steps = Rotation.from_euler("xyz", turn, degrees=True).as_matrix() * (2, -3 if mirrored else 3, 5)
    image, plane = np.arange(12).reshape(3, 4), np.column_stack([steps, (7, 8, 9)])
    shown, turned = conventional(image, plane)
    for value in (0, 3, 9):
        np.testing.assert_allclose(
            *(each @ [*np.argwhere(pixels == value)[0], 0, 1] for each, pixels in ((plane, image), (turned, shown))),
            atol=1e-9,
        )
    assert np.array_equal(conventional(shown, turned)[0], shown)


@given(st.text(max_size=90), st.sampled_from(["PatientID", "PatientName", "StudyID", "StudyDate", "EchoTime"]))
def test_any_text_stays_one_valid_value(text, keyword):
    if value := valid(keyword, text):
        assert pydicom.DataElement(keyword, pydicom.datadict.dictionary_VR(keyword), value, validation_mode=2).VM == 1


def centroid(scan):
    images = scan.source.volume() if scan.simulated else scan.reference()
    index, row, column = (np.average(each, weights=images**4.0) for each in np.indices(images.shape))
    return scan.affine @ [row, column, index, 1]


@pytest.mark.parametrize("source", ["ISMRMRD", "NIfTI", "DICOM", "fastMRI"])
def test_dicom_is_valid_and_lies_where_the_input_did(tool, source):
    if source == "NIfTI":
        affine = np.array([[0, 0, -4, 9], [-1, 0, 0, 8], [0, 2, 0, 7], [0, 0, 0, 1.0]])
        nibabel.save(nibabel.Nifti1Image(np.moveaxis(rss(K), 0, 2), affine), data := "a.nii")
    elif source == "DICOM":
        for z, image in enumerate(100 * rss(K)):
            place = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1], "ImagePositionPatient": [-4 * z, 2, 3]}
            dicom(Path(data := "a", f"{z}.dcm"), image, PatientID="4711", StudyInstanceUID="1.2.840.99.7", **place)
    else:
        data = raw_file() if source == "ISMRMRD" else h5(Path("a.h5"), 1e-4 * K)
    (series,) = colada.reconstruct(data, "out", "zero-filled", format="dicom")
    for path in series.iterdir():
        said = subprocess.run([tool("dciodvfy", "dicom3tools"), path], capture_output=True, text=True, errors="replace")
        assert "MRImage" in said.stderr and "Error" not in said.stderr, said.stderr
    scan, back, tags = colada.load(data), colada.load(series), pydicom.dcmread(path)
    assert tags.ImageType[0] == "DERIVED" and "RESEARCH" in tags.SeriesDescription and tags.SeriesInstanceUID != "1.9"
    assert (tags.StudyInstanceUID == "1.2.840.99.7") == (source in ("ISMRMRD", "DICOM"))
    if scan.oriented:
        np.testing.assert_allclose(centroid(back), centroid(scan), atol=0.1)
    else:
        assert error(back.source.volume(), scan.reference()) < 1e-4 and "unknown" in tags.ImageComments
    assert colada.evaluate(data, [], accelerations=4, images={"back": "out"})["psnr"].item() > 80


def test_the_patient_reaches_the_series_and_nothing_else(cli, tiny_recipe):
    (series,) = colada.reconstruct(raw_file(echoes=2), "dicom", "zero-filled", format="dicom")
    files = [pydicom.dcmread(path) for path in sorted(series.iterdir())]
    assert [files[0].get(name) for name in ("PatientName", "PatientID", "PatientBirthDate")] == [
        "Müller^Zoë",
        "47 11",
        "19700131",
    ]
    assert [len({each.get(f"{level}InstanceUID") for each in files}) for level in ("Study", "Series", "SOP")] == [
        1,
        2,
        4,
    ]

    colada.train("a.mrd", "out/run", tiny_recipe, pretrain_steps=0, steps=1, batch_size=1)
    colada.evaluate("a.mrd", "out/run", "out/scores", 4)
    colada.simulate("a.mrd", "out/raw")
    everything = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()] + [
        cli("info", "a.mrd")[1].encode()
    ]
    assert not any(secret in content for content in everything for secret in (b"ller^Zo", b"1970-01", b"1.2.840.99.7"))


def test_a_series_is_replaced_whole_and_only_if_it_is_ours():
    def write(data, **options):
        return colada.reconstruct(data, "out", "zero-filled", format="dicom", **options)[0]

    first = pydicom.dcmread(next(write(raw_file()).iterdir()))
    series = write("a.mrd")
    with pytest.raises(colada.ColadaError, match="exists with other contents"):
        write("a.mrd", acceleration=2)
    (path,) = write(colada.load("a.mrd").select([0]), acceleration=2, overwrite=True).iterdir()
    second = pydicom.dcmread(path)
    assert (
        second.SeriesInstanceUID != first.SeriesInstanceUID and second.FrameOfReferenceUID == first.FrameOfReferenceUID
    )
    with pytest.raises(colada.ColadaError, match="is an input"):
        write(series, overwrite=True)
    (series / "notes.txt").touch()
    with pytest.raises(colada.ColadaError, match="is not a series that colada wrote"):
        write("a.mrd", overwrite=True)
    assert list(Path("out").iterdir()) == [series]


def test_another_tool_gets_exactly_our_input(cli):
    h5(Path("data/a.h5"), K)
    for name in ("h5", "cfl") * 2:
        assert cli("simulate", "data", "--out", name, "--acceleration", 3, "--seed", 2, "--format", name)[0] == 0
        mask = colada.load("data/a.h5").undersample(3, seed=2).mask()
        assert np.array_equal(colada.load(name).read(1), K[1] * mask) and not colada.load(name).simulated
    assert "leave out --seed" in cli(*shlex.split("simulate data --out x --acceleration 2 --mask regular --seed 1"))[2]
    cfl("theirs/a.cfl", K[0].transpose(1, 2, 0), (0, 1, 3))
    assert "holds k-space" in cli(*shlex.split("simulate data --out theirs --format cfl --overwrite"))[2]


def test_finished_images_are_paired_by_name(cli):
    for name, kspace in {"x/a": K, "y/a": K[::-1], "b": K}.items():
        h5(Path(f"data/{name}.h5"), kspace)
    colada.reconstruct(["data"], "theirs", "zero-filled", 4, format="npy")
    Path("theirs/b.npy").unlink()
    np.save("theirs/y/a.npy", 1e3 * np.moveaxis(np.load("theirs/y/a.npy"), 0, 2))
    words = shlex.split("evaluate data --out scores --model zero-filled --acceleration 4 --inset 0.5,0.4 --images")
    status, table, said = cli(*words, "SUM(a_b)&=theirs")
    assert status == 1 and "has no file named b" in said and "is multiplied by 0.001" in said
    rows = np.genfromtxt("scores/scores.csv", delimiter=",", names=True, dtype=None, encoding="utf-8")
    assert len(rows) == 4 and np.allclose(rows["psnr"][::2], rows["psnr"][1::2], atol=0.2)
    text = Path("scores/table.tex").read_text()
    assert r"SUM(a\_b)\&" in text and r"$\pm$" in text and "paired t-test" in text


def test_evaluate_names_the_scans_that_a_model_was_trained_on(cli, images, tiny_recipe):
    first, second, third = sorted(images.iterdir())[::2]
    brief = {"pretrain_steps": 0, "steps": 1, "batch_size": 1}
    run = colada.train(first, "a", tiny_recipe, **brief)
    tuned = colada.train(second, "b", init=run, **brief)
    shutil.copy(first, "renamed.nii.gz")
    (simulated,) = colada.simulate(second, "raw", coils=2)
    scores = colada.evaluate(["renamed.nii.gz", simulated, third], [run, tuned], "scores", 4)
    assert scores["trained_on"].tolist() == [True, True, False, True, False, False]
    assert "b (trained)" in Path("scores/table.tex").read_text() and "trained on" not in repr(tuned)
    assert (
        "a was trained on 1 of these 1 scans"
        in cli("evaluate", first, "--out", "x", "--model", "a", "--acceleration", 4)[2]
    )


@pytest.mark.parametrize("name", ["cfl", "dicom"])
def test_a_failed_write_leaves_all_of_the_old_files(name):
    resource = pytest.importorskip("resource")
    colada.reconstruct(K, "out", "zero-filled", format=name)
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    code = f"""import colada, numpy, resource
colada.reconstruct(numpy.load("k.npy"), "warm", "zero-filled", format="{name}")
resource.setrlimit({resource.RLIMIT_FSIZE}, ({max(map(len, before.values())) - 99}, -1))
colada.reconstruct(numpy.load("k.npy"), "out", "zero-filled", 2, format="{name}", overwrite=True)"""
    np.save("k.npy", K)
    assert "cannot be written" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert before == {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}

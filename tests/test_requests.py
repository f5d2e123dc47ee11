"""Patients stay apart, no request is dropped, and no file is lost."""

import errno
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pandas
import pytest
from builders import SIEMENS, h5, header, heads, kspace_of, mrd, records, rss

import colada
from colada.data.patients import check_apart

K, LINE = kspace_of(), np.arange(64)
MASK = (LINE % 8 == 0) | (abs(LINE - 31.5) < 5)
QUICK = ("--model", "zero-filled")


def names_in(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def nifti(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(heads(2, (16, 16)).T, np.eye(4)), path)


def converted(path, patient, number):
    about = f"<measurementInformation><measurementID>7_{patient}_{number}_9</measurementID></measurementInformation>"
    mrd(path, header(extra=about + SIEMENS), records(K[0, :1]))


LAYOUTS = {
    "folders": lambda root, who, n: nifti(root / f"sub-{who}/anat/{n}.nii"),
    "folders of raw data": lambda root, who, n: h5(root / f"sub-{who}/{n}.h5", K[:1, :1], {"patient_id": f"{who}{n}"}),
    "Siemens": lambda root, who, n: converted(root / f"{who}-{n}.h5", who, n),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_split_keeps_a_patient_on_one_side(cli, tmp_path, layout):
    for who in range(3):
        for number in range(3):
            LAYOUTS[layout](tmp_path / "data", who, number)
    status, _, said = cli("split", tmp_path / "data", "--out", tmp_path, "--val-fraction", 0.4)
    held = [Path(line).relative_to(tmp_path / "data") for line in (tmp_path / "val.txt").read_text().splitlines()]
    assert status == 0 and not said and len(held) == 3
    assert len({str(path).removeprefix("sub-")[0] for path in held}) == 1


def test_unknown_and_shared_patients(cli, tmp_path):
    for name in "ab":
        nifti(tmp_path / f"unknown/{name}.nii")
        h5(tmp_path / f"shared/{name}.h5", K[:1], {"patient_id": "one"})
    assert "No patient is known for 2 of 2" in cli("split", tmp_path / "unknown", "--out", tmp_path)[2]

    first, second = colada.load_all(tmp_path / "shared")
    with pytest.raises(colada.ColadaError, match="ignore_patients=True"):
        check_apart([first], [second])
    first, second = colada.load_all(tmp_path / "shared", ignore_patients=True)
    check_apart([first], [second])
    with pytest.raises(colada.ColadaError, match="also in the training set"):
        check_apart([first], [first.select([0])])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    h5(Path("full.h5"), K)
    h5(Path("fast.h5"), K * MASK, reconstruction_rss=rss(K))
    np.save("mine.npy", MASK)
    return tmp_path


DROPPED = {
    "reconstruct full.h5 --axes slice,coil,phase,readout": "leave out --axes",
    "reconstruct full.h5 --variable k": "leave out --variable",
    "reconstruct full.h5 --coils 8": "leave out --coils",
    "reconstruct full.h5 --mask random": "--mask would do nothing",
    "reconstruct full.h5 --center-fraction 0": "--center-fraction would do nothing",
    "reconstruct full.h5 --seed 1": "--seed would do nothing",
    "reconstruct full.h5 --mask mine.npy --seed 1": "leave out --seed",
    "reconstruct full.h5 --mask mine.npy --acceleration 16": "is 3.8X, not 16X",
    "reconstruct fast.h5 --mask mine.npy": "already undersampled",
    "evaluate full.h5 --mask regular --seed 1": "leave out --seed",
    "evaluate full.h5 --mask center --center-fraction 0.01": "leave out --center-fraction",
    "evaluate fast.h5 --acceleration 8": "already undersampled",
    "evaluate fast.h5 --mask poisson": "already undersampled",
}


@pytest.mark.parametrize("command", DROPPED)
def test_a_request_that_would_be_dropped_is_refused(cli, folder, command):
    status, _, said = cli(*command.split(), "--out", "out", *QUICK)
    assert status == 1 and DROPPED[command] in said and not list(folder.glob("out/*"))


def test_an_option_given_twice_is_refused(cli, folder):
    with pytest.raises(SystemExit, match="2"):
        cli("reconstruct", "full.h5", "--out", "out", "--acceleration", 4, "--acceleration", 8, *QUICK)


def test_an_option_serves_the_files_that_need_it(folder):
    np.save("k.npy", K[0])
    assert [len(scan) for scan in colada.load_all(["full.h5", "k.npy"], axes="coil,readout,phase")] == [3, 1]


def test_a_given_mask_is_used_as_it_is(cli, folder):
    assert cli("reconstruct", "full.h5", "--out", "out", "--mask", "mine.npy", "--format", "npy", *QUICK)[0] == 0
    np.testing.assert_allclose(np.load("out/full.npy"), rss(K * MASK), atol=1e-4)
    assert cli("evaluate", "full.h5", "--out", "scores", "--mask", "mine.npy", *QUICK)[0] == 0
    (row,) = pandas.read_csv("scores/scores.csv").itertuples()
    assert (row.mask, row.acceleration) == ("mine.npy", 3.8)

    for data, rate in ((colada.load("full.h5").undersample(mask=MASK), None), ("fast.h5", None), ("fast.h5", 4)):
        assert colada.evaluate(data, "zero-filled", accelerations=rate)["psnr"].item() == pytest.approx(row.psnr)
    for request in ({"mask": MASK}, {"mask": "center", "acceleration": 1.5}):
        (path,) = colada.simulate(colada.phantoms(1, size=64), "raw", overwrite=True, **request)
        assert np.array_equal(colada.load(path).mask(), colada.load("full.h5").undersample(**request).mask())
        assert not colada.load(path).has_reference


def test_the_viewer_shows_an_undersampled_scan_as_it_is():
    scan = colada.phantoms(1, slices=1, size=64)[0].undersample(8, "poisson")
    viewer = colada.Viewer(scan, "zero-filled")
    shown = viewer.scores["zero-filled"]["psnr"]
    viewer.close()
    assert shown == pytest.approx(colada.evaluate(scan, "zero-filled")["psnr"].item())


REPLACING = {
    "reconstruct data --out data": "data/a.h5",  # an input that is skipped
    "reconstruct data/a.npy --out .": "a.h5",  # raw data that is no input
    "reconstruct mine.h5 --out . --mask mine.npy --format npy": "mine.npy",
    "simulate images --out images": "images/a.h5",
    "split train.txt --out .": "train.txt",
}


@pytest.mark.parametrize("command", REPLACING)
def test_an_input_is_never_replaced(cli, folder, command):
    nifti(Path("images/a.nii"))
    h5(Path("data/a.h5"), np.fft.ifftshift(K, (2, 3)))
    np.save("data/a.npy", K[0, 0])
    Path("images/a.h5").write_text("half of a download")
    Path("train.txt").write_text("full.h5\nfast.h5")
    for name in ("a.h5", "mine.h5"):
        shutil.copy("full.h5", name)

    before = Path(REPLACING[command]).read_bytes()
    status, _, said = cli(*command.split(), "--overwrite", *QUICK * command.startswith("reconstruct"))
    assert status == 1 and "an output must not replace" in said and Path(REPLACING[command]).read_bytes() == before


SHORT_OF_SPACE = """
import pathlib, resource, colada

scans = colada.phantoms(1, slices=3, size=64)
jobs = [lambda rate: colada.simulate(scans, "raw", acceleration=rate, overwrite=True)]
for name in ("h5", "nifti", "npy", "png"):
    jobs.append(lambda rate, to=name: colada.reconstruct(scans, to, "zero-filled", rate, format=to, overwrite=True))
for job in jobs:
    needed, (path,) = job(4)[0].stat().st_size, job(2)
    good = path.read_bytes()
    for room in (0, 2000, needed // 2, needed - 1):
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, -1))
        try:
            print("wrote", job(4), room)
        except colada.ColadaError as error:
            assert "cannot be written" in str(error) and list(path.parent.iterdir()) == [path]
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        assert path.read_bytes() == good
"""


@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_a_failed_write_leaves_the_old_file(tmp_path):
    result = subprocess.run([sys.executable, "-B", "-c", SHORT_OF_SPACE], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, ""), result.stderr


def test_a_folder_never_mixes_two_runs(cli, folder, images):
    for rate in (4, 8):
        assert cli("evaluate", "full.h5", "--out", "scores", "--acceleration", rate, *QUICK)[0] == 0
    assert names_in("scores") == ["figure-8X.png", "scores.csv", "table.tex"]

    colada.reconstruct("full.h5", "out", "zero-filled", 4)
    with pytest.raises(colada.ColadaError, match="exists with other contents"):
        colada.reconstruct([shutil.copy("full.h5", "a.h5"), "full.h5"], "out", "zero-filled", 8)
    assert names_in("out") == ["full.h5"]

    Path("out/val.txt").write_text("of another split")
    assert cli("split", images, "--out", "out")[0] == 1 and not Path("out/train.txt").exists()


def test_a_closed_subfolder_is_named(cli, folder, monkeypatch):
    def closing(function):
        def look(path):
            if Path(path).name == "closed":
                raise PermissionError(errno.EACCES, "", path)
            return function(path)

        return look

    h5(Path("data/closed/b.h5"), K), h5(Path("data/a.h5"), K)
    for name in ("scandir", "listdir"):  # permissions do not stop root
        monkeypatch.setattr(os, name, closing(getattr(os, name)))
    status, table, said = cli("info", "data")
    assert status == 1 and "a.h5" in table and "closed: cannot be read (Permission denied)" in said


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_a_name_that_is_not_utf8(cli, folder):
    h5(Path("data", os.fsdecode(b"caf\xe9.h5")), K), h5(Path("data/b.h5"), K)
    assert "caf%E9.h5" in cli("info", "data")[1] and cli("split", "data", "--out", "lists")[0] == 0
    scans = colada.load_all(["lists/train.txt", "lists/val.txt"])
    colada.evaluate(scans, "zero-filled", "scores", 4)
    assert "caf%E9.h5" in Path("scores/scores.csv").read_text()
    assert Path("out/caf%E9.h5") in colada.reconstruct(scans, "out", "zero-filled")


def test_a_sound_file_is_not_called_damaged(folder):
    Path("list.txt").write_text("full.h5\t0 2\r\n", "utf-16")
    assert len(colada.load("list.txt")) == 2
    with h5py.File("packed.h5", "w") as file:
        kspace = file.create_dataset(
            "kspace", K.shape, K.dtype, chunks=K.shape, compression=32015, allow_unknown_filter=True
        )
        kspace.id.write_direct_chunk((0, 0, 0, 0), bytes(64))
    with pytest.raises(colada.ColadaError, match="compressed by HDF5 filter 32015"):
        colada.load("packed.h5")


def test_tutorials_where_git_makes_no_links(tmp_path, monkeypatch):
    (tmp_path / "colada").mkdir()
    (tmp_path / "colada/lessons").write_text("../nbs/tutorials")
    monkeypatch.setattr("colada.widgets.tutorials.files", lambda package: tmp_path / package)
    with pytest.raises(colada.ColadaError, match="holds no tutorials"):
        colada.tutorials(tmp_path / "out")
    shutil.copytree(Path(__file__).parents[1] / "nbs/tutorials", tmp_path / "nbs/tutorials")
    assert len(colada.tutorials(tmp_path / "out")) == len(names_in(tmp_path / "out")) > 5


def test_a_bare_network_is_one_model(folder):
    class Mine(colada.Reconstructor):
        def predict(self, measurement):
            return measurement.coil_images

    alone, listed = (
        colada.evaluate("full.h5", models, accelerations=4) for models in (Mine(), ["zero-filled", Mine()])
    )
    assert list(listed["psnr"]) == pytest.approx(2 * list(alone["psnr"]), abs=1e-3)


def test_a_given_mask_with_no_calibration_is_named(cli, folder):
    np.save("lattice.npy", LINE % 2 == 0)
    said = [
        cli("reconstruct", "full.h5", "--out", name, "--mask", f"{name}.npy", *QUICK)[2] for name in ("mine", "lattice")
    ]
    assert not said[0] and "no calibration lines" in said[1]

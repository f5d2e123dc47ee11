"""Inputs that invite a silent wrong image. Each gives the right one, or is refused by its cause."""

import gdcm
import h5py
import ismrmrd
import nibabel
import numpy as np
import pydicom
import pytest
from builders import SIEMENS, dicom, error, fft, h5, header, heads, ifft, kspace_of, mrd, records, rss, tags

import colada

K, LINE = kspace_of(), np.arange(64)
ONE, MASK = K[0], (np.random.default_rng(0).random(64) < 0.15) | (abs(LINE - 31.5) < 5)
BLOCK, BOX = abs(LINE - 31.5) < 20, (LINE % 2 == 0) | ((abs(LINE - 31.5) < 8) & (abs(LINE[:, None] - 31.5) < 8))
BY_SLICE = np.stack([MASK, MASK | True, MASK])[:, None, None]
CHECKERS = (-1.0) ** (LINE + LINE[:, None])
ZERO_FILLED = colada.load_model("zero-filled")


def masks_of(scan):
    masks = np.stack([np.broadcast_to(scan.mask(index), scan.slice_shape[1:]) for index in range(len(scan))])
    return (masks.mT if scan.transposed else masks)[:, None]


def in_half_precision(kspace):
    return fft(ifft(kspace).view(np.float32).astype(np.float16).astype(np.float32).view(np.complex64))


UNDERSAMPLED = {  # the samples, their mask, and what the file claims
    "round-off": (fft(ifft(K * MASK)), MASK, {}),
    "round-off of half precision": (in_half_precision(K * MASK), MASK, {}),
    "round-off in a 2D pattern": (fft(ifft(K * BOX)), BOX, {}),
    "a mask of ones": (K * MASK, MASK, {"mask": np.ones(64)}),
    "another file's mask": (K * MASK, MASK, {"mask": np.roll(MASK, 3)}),
    "an uncentred mask": (K * MASK, MASK, {"mask": np.fft.ifftshift(MASK)}),
    "a full middle slice": (K * BY_SLICE, BY_SLICE, {}),
    "a full middle slice, and round-off": (fft(ifft(K * BY_SLICE)), BY_SLICE, {}),
    "a full middle slice, and rows": (K * BY_SLICE.mT, BY_SLICE.mT, {}),
    "a block under a mask": (K * BLOCK, BLOCK, {"mask": BLOCK}),
    "a block with an acceleration": (K * BLOCK, BLOCK, {"attributes": {"acceleration": 1.6}}),
    "a block of rows under a mask": (K * BLOCK[:, None], BLOCK[:, None], {"mask": BLOCK}),
    "a narrow block": (K * (abs(LINE - 31.5) < 14), abs(LINE - 31.5) < 14, {}),
    "a narrow block of rows": (K * (abs(LINE - 31.5) < 8)[:, None], (abs(LINE - 31.5) < 8)[:, None], {}),
    "fewer lines than the header's": (K * (LINE < 44), LINE < 44, {"ismrmrd_header": header()}),
    "a calibration box": (K * BOX, BOX, {}),
    "a mask along rows": (K * MASK[:, None], MASK[:, None], {"mask": MASK}),
    "its own aliasing as the reference": (K * MASK, MASK, {"reconstruction_rss": rss(K * MASK)}),
}


@pytest.mark.parametrize("case", UNDERSAMPLED)
def test_the_samples_say_what_was_measured(tmp_path, case):
    kspace, mask, claims = UNDERSAMPLED[case]
    np.save(tmp_path / "a.npy", kspace.transpose(2, 3, 1, 0))
    scans = [colada.load(h5(tmp_path / "a.h5", kspace, **claims))]
    scans += [] if claims else [colada.load(tmp_path / "a.npy", axes="readout,phase,coil,slice")]
    for scan in scans:
        assert (masks_of(scan) == mask).all() and not scan.has_reference
        assert error(ZERO_FILLED.reconstruct(scan), rss(K * mask)) < 1e-3


WHOLE = {
    "integers with many zeros": np.round(30 * K[:, :1]),
    "without corners": K * (np.hypot(LINE - 31.5, LINE[:, None] - 31.5) < 32),
    "zero padded": K * BLOCK,
    "an asymmetric echo": K * (LINE[:, None] > 20),
    "partial Fourier with no padding": K[..., 24:],
    "no noise, and smooth": fft(np.exp(-((LINE - 30) ** 2 + (LINE[:, None] - 33) ** 2) / 60))[None, None],
    "wider than its field of view": K[..., ::2],
}


@pytest.mark.parametrize("case", WHOLE)
def test_a_whole_scan_has_a_reference(tmp_path, case):
    assert error(colada.load(h5(tmp_path / "a.h5", WHOLE[case])).reference(), rss(WHOLE[case])) < 1e-5


def test_opening_reads_little(tmp_path, monkeypatch):
    paths = [h5(tmp_path / f"{name}.h5", kspace) for name, kspace in (("full", K), ("fast", K * MASK))]
    monkeypatch.setattr(h5py.Dataset, "read_direct", lambda *_: pytest.fail("a whole slice was read"))
    assert [scan.fully_sampled for scan in colada.load_all(paths)] == [True, False]


REFUSED = {
    "every second line": (K * (LINE % 2 == 0), "no calibration lines"),
    "every third row": (K * (LINE[:, None] % 3 == 1), "no calibration lines"),
    "a 2D lattice": (K * (CHECKERS > 0), "no calibration lines"),
    "the common idiom": (np.fft.fftshift(np.fft.fft2(ifft(K)), (2, 3)), "half the field of view"),
    "the idiom, undersampled": (K * CHECKERS * MASK, "half the field of view"),
    "the idiom along one axis": (K * CHECKERS[0], "half the field of view"),
    "coil images": (ifft(K), "looks like an image"),
    "hybrid space": (ifft(K * MASK, (-2,)), "looks like an image"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_would_come_out_wrong_is_refused(cli, tmp_path, case):
    kspace, cause = REFUSED[case]
    with pytest.raises(colada.ColadaError, match=f"{cause}.* check_center=False"):
        colada.load(path := h5(tmp_path / "a.h5", kspace))
    status, _, said = cli("info", path)
    assert status == 1 and "--no-check-center" in said and cli("info", path, "--no-check-center")[0] == 0


def test_a_stored_reference_is_scored_on_the_scale_of_kspace(tmp_path):
    def psnr(gain, mask=True):
        path = h5(tmp_path / "a.h5", gain * K * mask, reconstruction_rss=rss(K))
        return colada.evaluate(path, ZERO_FILLED)["psnr"][0]

    assert psnr(64) == pytest.approx(psnr(1), abs=1e-3) == psnr(1 / 64) and psnr(1, MASK) > 15
    with pytest.raises(colada.ColadaError, match="times as bright"):
        psnr(64, MASK)


CORRECTED, BACKWARDS = ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA, ismrmrd.ACQ_IS_REVERSE
MIDDLE, OUTER, SHORT = range(30, 35), [*range(30), *range(35, 64)], ONE * (LINE[:, None] >= 16)
RECORDS = {  # the header, the records, and the k-space that they hold
    "gain-corrected lines": (header(), [records(ONE, OUTER), records(ONE, MIDDLE, CORRECTED)], K[:1]),
    "a true correction scan": (header(), [records(K[1], MIDDLE, CORRECTED), records(ONE)], K[:1]),
    "one-coil records first": (header(), [records(K[1, :1], MIDDLE), records(ONE)], K[:1]),
    "a capital letter": (header(trajectory="Cartesian"), [records(ONE)], K[:1]),
    "bipolar echoes": (header(), [records(ONE), records(K[1, :, ::-1], None, BACKWARDS, contrast=1)], K[:2]),
    "a short echo": (header(), [records(ONE[:, 16:], center_sample=16)], SHORT[None]),
    "a short echo, backwards": (header(), [records(ONE[:, :15:-1], None, BACKWARDS, center_sample=31)], SHORT[None]),
    "records of zeros for padding": (header(lines=(12, 51, 32)), [records(ONE * BLOCK)], K[:1] * BLOCK),
    "half the matrix to show": (header(shown=(32, 32, 128, 128)), [records(ONE)], K[:1]),
}


@pytest.mark.parametrize("case", RECORDS)
def test_image_records_are_used_and_no_others(tmp_path, case):
    xml, parts, kspace = RECORDS[case]
    assert error(colada.load(mrd(tmp_path / "a.mrd", xml, *parts)).reference(), rss(kspace)) < 1e-5


@pytest.mark.parametrize("absent", [8, 16, 24, 28])
@pytest.mark.parametrize("vendor", [SIEMENS, ""], ids=["true centre in the records", "wrong centre"])
def test_partial_fourier_masks_find_the_echo(tmp_path, absent, vendor):
    def at_4x(center, extra, **fields):
        xml = header(lines=(0, 63 - absent, center), extra=extra)
        return ZERO_FILLED.reconstruct(
            colada.load(mrd(tmp_path / "a.mrd", xml, records(ONE[..., absent:], **fields))).undersample(4, "center")
        )

    assert error(at_4x(32, vendor, user=[0] * 5 + [32 - absent, 0, 0]), at_4x(32 - absent, "")) < 1e-4


def test_records_that_are_not_a_whole_image(tmp_path):
    for lines in (range(36), range(56), range(10, 54)):
        assert not colada.load(mrd(tmp_path / "a.mrd", header(), records(ONE, lines))).has_reference
    assert not colada.load(mrd(tmp_path / "a.mrd", header(), records(ONE * MASK))).has_reference
    epi = records(ONE, range(0, 64, 2)), records(ONE[:, ::-1], range(1, 64, 2), BACKWARDS)
    for parts, cause in ((epi, "as EPI does"), ((records(ONE, OUTER), records(ONE[:2], MIDDLE)), "others from 2")):
        with pytest.raises(colada.ColadaError, match=cause):
            colada.load(mrd(tmp_path / "a.mrd", header(), *parts))


def as_nifti(data, folder):
    return nibabel.load(colada.reconstruct(data, folder / "nifti", ZERO_FILLED, format="nifti", overwrite=True)[0])


def brightest_at(volume):
    """In the scanner's LPS axes."""
    return (volume.affine @ [*np.unravel_index(volume.get_fdata().argmax(), volume.shape)[:3], 1])[:3] * (-1, -1, 1)


def test_echoes_are_volumes_of_one_grid(tmp_path):
    parts = [records(K[s] / (1 + e), slice=2 - s, contrast=e, position=[0, 0, 6 * s]) for e in (0, 1) for s in range(3)]
    volume = as_nifti(mrd(tmp_path / "a.mrd", header(), *parts), tmp_path)
    assert volume.header.get_zooms()[:3] == (2, 2, 6)
    assert error(volume.get_fdata()[..., 1], np.moveaxis(rss(K), 0, 2) / 2) < 1e-5


@pytest.mark.parametrize("shown", [(32, 64, 64, 128), (16, 32, 64, 128), (66, 128, 66, 128), (31, 50, 62, 100)])
@pytest.mark.parametrize(("vendor", "sign"), [("", 1), (SIEMENS, -1)], ids=["ISMRMRD", "Siemens"])
def test_a_spot_in_raw_data_keeps_its_place(tmp_path, shown, vendor, sign):
    image = heads(1) + 3 * np.exp(-((LINE[:, None] - 38) ** 2 + (LINE - 22) ** 2) / 4)  # at 12 mm and -20 mm
    where = {"position": [5, 6, 7], "read_dir": [0, 0, 1], "phase_dir": [1, 0, 0], "slice_dir": [0, 1, 0]}
    volume = as_nifti(
        mrd(tmp_path / "a.mrd", header(shown=shown, extra=vendor), records(fft(image), **where)), tmp_path
    )
    np.testing.assert_allclose(brightest_at(volume), [5 - sign * 20, 6, 7 + sign * 12], atol=0.01)
    np.testing.assert_allclose(np.multiply(volume.shape, volume.header.get_zooms())[:2], shown[2:], atol=0.01)


IMAGES = 1000 * heads(4, (40, 32))
IMAGES[2, 10, 20] = 4000
SAGITTAL = {"ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
SIZES = {"PixelSpacing": [0.5, 0.8], "SliceThickness": 4}


def classic(folder, places=range(4), **values):
    for index, place in enumerate(places):
        position = {"ImagePositionPatient": [-4 * place, 0, 0]}
        dicom(folder / f"{7 - index}.dcm", IMAGES[index], **SAGITTAL | SIZES | position | values)


def enhanced(folder):
    order, slopes = (0, 2, 1, 3), (1, 2, 4, 1)
    shared = tags(PlaneOrientationSequence=[tags(**SAGITTAL)], PixelMeasuresSequence=[tags(**SIZES)])
    frames = [
        tags(
            PlanePositionSequence=[tags(ImagePositionPatient=[-4 * place, 0, 0])],
            PixelValueTransformationSequence=[tags(RescaleSlope=slope, RescaleIntercept=0)],
        )
        for place, slope in zip(order, slopes)
    ]
    pixels = IMAGES[list(order)] / np.reshape(slopes, (4, 1, 1))
    dicom(folder / "a.dcm", pixels, SharedFunctionalGroupsSequence=[shared], PerFrameFunctionalGroupsSequence=frames)


def mosaic(folder):
    """Its position is the corner of the whole picture, if that were centred where its first slice is."""
    csa = {"NumberOfImagesInMosaic": ("US", [4]), "AcquisitionMatrixText": ("SH", ["40*32"])}
    csa["SliceNormalVector"] = "FD", [1, 0, 0]
    tiles, corner = IMAGES[::-1], [-12, -16 * 0.8, 20 * 0.5]
    pixels = np.block([[tiles[0], tiles[1]], [tiles[2], tiles[3]]])
    dicom(
        folder / "a.dcm", pixels, csa, ImageType=["ORIGINAL", "MOSAIC"], ImagePositionPatient=corner, **SAGITTAL | SIZES
    )


def compressed(folder, syntax):
    classic(folder)
    for path in folder.iterdir():
        reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
        reader.SetFileName(str(path))
        change.SetTransferSyntax(gdcm.TransferSyntax(syntax))
        assert reader.Read()
        change.SetInput(reader.GetImage())
        assert change.Change()
        writer.SetFileName(str(path))
        writer.SetFile(reader.GetFile())
        writer.SetImage(change.GetOutput())
        assert writer.Write() and pydicom.dcmread(path).file_meta.TransferSyntaxUID.is_compressed


SERIES = {
    "classic": classic,
    "enhanced": enhanced,
    "mosaic": mosaic,
    "JPEG Lossless": lambda folder: compressed(folder, gdcm.TransferSyntax.JPEGLosslessProcess14_1),
    "JPEG-LS": lambda folder: compressed(folder, gdcm.TransferSyntax.JPEGLSLossless),
}


@pytest.mark.parametrize("kind", SERIES)
def test_dicom_keeps_its_values_and_its_place(tmp_path, kind):
    SERIES[kind](tmp_path / "series")
    for data in (tmp_path / "series", colada.simulate(tmp_path / "series", tmp_path / "raw")):
        volume = as_nifti(data, tmp_path)
        assert error(np.moveaxis(volume.get_fdata(), 2, 0), IMAGES) < 0.1
        np.testing.assert_allclose(volume.header.get_zooms(), (0.5, 0.8, 4))
        np.testing.assert_allclose(brightest_at(volume), [-8, 20 * 0.8, -10 * 0.5], atol=1e-3)


def localizer(folder):
    classic(folder)
    dicom(folder / "axial.dcm", IMAGES[0], ImagePositionPatient=[9, 0, 0], **SIZES)


def video(folder):
    dataset = pydicom.dcmread(path := dicom(folder / "a.dcm", IMAGES[0]))
    dataset.file_meta.TransferSyntaxUID = pydicom.uid.MPEG2MPML
    dataset.PixelData = pydicom.encaps.encapsulate([bytes(16)])
    dataset.save_as(path)


NOT_A_VOLUME = {
    "several planes": localizer,
    "at one position": lambda folder: classic(folder, (0, 0, 1, 1)),
    "not evenly spaced": lambda folder: classic(folder, (0, 1, 2, 4)),
    "inverted": lambda folder: classic(folder, PhotometricInterpretation="MONOCHROME1"),
    "signed real values": lambda folder: classic(folder, RescaleSlope=1, RescaleIntercept=-400),
    "header was removed": lambda folder: classic(folder, [0], ImageType=["ORIGINAL", "MOSAIC"]),
    "its compression, MPEG2": video,
}


@pytest.mark.parametrize("cause", NOT_A_VOLUME)
def test_dicom_that_is_no_volume_is_refused(tmp_path, cause):
    NOT_A_VOLUME[cause](tmp_path / "series")
    with pytest.raises(colada.ColadaError, match=cause):
        as_nifti(tmp_path / "series", tmp_path)


def test_nifti_values_and_units(tmp_path):
    def saved(images, unit="mm"):
        volume = nibabel.Nifti1Image(np.moveaxis(images, 0, 2), np.diag([0.001, 0.001, 0.004, 1]))
        volume.header.set_xyzt_units(unit)
        nibabel.save(volume, tmp_path / "a.nii")
        return tmp_path / "a.nii"

    np.testing.assert_allclose(as_nifti(saved(IMAGES, "meter"), tmp_path).header.get_zooms(), (1, 1, 4), rtol=1e-6)
    dipped = 1000 * heads(2)
    dipped[0, 0, 0] = -200
    assert colada.load(saved(dipped)).reference()[0, 0, 0] < 30
    with pytest.raises(colada.ColadaError, match="z-scored"):
        colada.load(saved((IMAGES - IMAGES.mean()) / IMAGES.std()))

"""Small input files, built with their formats' own libraries and none of ours."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pydicom
from ismrmrd.hdf5 import acquisition_dtype
from twixtools import mdh_def

from colada.physics.phantoms import head_phantom

PLANE = (-2, -1)
SIEMENS = "<acquisitionSystemInformation><systemVendor>Siemens</systemVendor></acquisitionSystemInformation>"


def fft(values, axes=PLANE, function=np.fft.fftn):
    shifted = np.fft.ifftshift(values, axes)
    return np.fft.fftshift(function(shifted, axes=axes, norm="ortho"), axes).astype(np.complex64)


def ifft(values, axes=PLANE):
    return fft(values, axes, np.fft.ifftn)


def rss(kspace):
    return np.linalg.norm(ifft(kspace), axis=-3)


def heads(slices, shape=(64, 64)):
    return np.stack([head_phantom(index, shape) for index in range(slices)])


def kspace_of(slices=3, shape=(64, 64), coils=4):
    y, x = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    maps = np.stack([np.exp(np.cos(2 * c) * x + np.sin(2 * c) * y + 1j * (c + x * y)) for c in range(coils)])
    images = heads(slices, shape)[:, None] * maps
    return fft(images + np.random.default_rng(0).normal(0, 0.004, (*images.shape, 2)) @ [1, 1j])


def error(image, expected):
    return np.linalg.norm(image - expected) / np.linalg.norm(expected)


def h5(path, kspace, attributes=(), **datasets):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file.update(kspace=kspace, **datasets)
        file.attrs.update(attributes)
    return path


def header(encoded=(64, 64, 128, 128), shown=None, lines=(0, 63, 32), trajectory="cartesian", extra=""):
    """Each space is its matrix and then its field of view. `lines` are the first, the last and the central one."""
    space = (
        "<matrixSize><x>{}</x><y>{}</y><z>1</z></matrixSize><fieldOfView_mm><x>{}</x><y>{}</y><z>5</z></fieldOfView_mm>"
    )
    spaces = space.format(*encoded), space.format(*shown or encoded)
    limits = "<minimum>{}</minimum><maximum>{}</maximum><center>{}</center>".format(*lines)
    return (
        f'<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD">{extra}<encoding><trajectory>{trajectory}</trajectory>'
        f"<encodedSpace>{spaces[0]}</encodedSpace><reconSpace>{spaces[1]}</reconSpace>"
        f"<encodingLimits><kspace_encoding_step_1>{limits}</kspace_encoding_step_1></encodingLimits>"
        "</encoding></ismrmrdHeader>"
    )


def records(kspace, lines=None, flag=None, **fields):
    """A record for each of the `lines` of `kspace` (coils, readout, phase), with these `fields` in its head."""
    lines = range(kspace.shape[-1]) if lines is None else lines
    rows = np.zeros(len(lines), acquisition_dtype)
    head, (coils, length, _) = rows["head"], kspace.shape
    usual = {"active_channels": coils, "number_of_samples": length, "center_sample": length // 2}
    usual |= dict(zip(("read_dir", "phase_dir", "slice_dir"), np.eye(3)), flags=1 << (flag - 1) if flag else 0)
    for name, value in (usual | fields | {"kspace_encode_step_1": lines}).items():
        (head["idx"] if name in head["idx"].dtype.names else head)[name] = value
    for row, line in zip(rows, lines):
        row["data"], row["traj"] = kspace[..., line].astype(np.complex64).ravel().view(np.float32), np.zeros(0, "f4")
    return rows


def mrd(path, xml, *parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["dataset/xml"] = np.array([xml], h5py.string_dtype())
        file["dataset/data"] = np.concatenate(parts, dtype=acquisition_dtype)
    return path


def tags(**values):
    dataset = pydicom.Dataset()
    dataset.update(values)
    return dataset


def dicom(path, pixels, csa=None, **values):
    """`csa` is Siemens' private header, as a name's type and values."""
    dataset = tags(**{"SOPClassUID": pydicom.uid.MRImageStorage, "SeriesInstanceUID": "1.9", **values})
    dataset.set_pixel_data(pixels.round().astype(np.uint16), values.get("PhotometricInterpretation", "MONOCHROME2"), 16)
    if csa:
        content = b"SV10" + struct.pack("<3I", 0, len(csa), 77)
        for name, (kind, items) in csa.items():
            content += struct.pack("<64si4s3i", name.encode(), len(items), kind.encode(), 0, len(items), 77)
            content += b"".join(struct.pack("<4i16s", 16, 16, 77, 16, str(item).encode()) for item in items)
        dataset.private_block(0x29, "SIEMENS CSA HEADER", create=True).add_new(0x10, "OB", content)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def volume_of(shape, coils):
    """3D k-space (coils, readout, phase, partition) of heads that fade towards the ends of the readout."""
    x, y, z = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    maps = np.stack([np.exp(np.cos(2 * c) * y + np.sin(2 * c) * z + 1j * (c + c * x / 4)) for c in range(coils)])
    images = head_phantom(0, shape[1:]) * np.exp(-4 * (x - 0.1) ** 2) * maps
    return fft(images + np.random.default_rng(0).normal(0, 0.002, (*images.shape, 2)) @ [1, 1j], (1, 2, 3))


def cfl(name, values, dimensions):
    """`dimensions` are BART's, for each axis of `values`."""
    sizes, path = np.ones(16, int), Path(name)
    sizes[list(dimensions)] = values.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    values.transpose(np.argsort(dimensions)).astype(np.complex64).ravel("F").tofile(path)
    path.with_suffix(".hdr").write_text(f"# Dimensions\n{' '.join(map(str, sizes))}\n")
    return path


PROTOCOL = {"sKSpace.lBaseResolution": 64, "sKSpace.lPhaseEncodingLines": 64, "sKSpace.ucTrajectory": "0x1"}
PROTOCOL |= {f"sSliceArray.asSlice[0].d{key}": 128 for key in ("ReadoutFOV", "PhaseFOV")}
PROTOCOL |= {"sSliceArray.asSlice[0].dThickness": 5}


def _block(samples, flags, fields, version):
    head = mdh_def.VB17_header() if version == "VB" else mdh_def.Scan_header()
    head.EvalInfoMask, head.SliceData.Quaternion[0] = sum(1 << mdh_def.mask_dict[flag] for flag in flags), 1
    for name, value in fields.items():
        setattr(
            next(part for part in (head, head.Counter, head.SliceData.SlicePos) if hasattr(part, name)), name, value
        )
    if samples is None:
        head.FlagsAndDMALength += 160
        return bytes(head) + bytes(160)
    (head.UsedChannels, head.SamplesInScan), head.CenterCol = samples.shape, samples.shape[1] // 2
    first, each = (b"", bytes(head)) if version == "VB" else (bytes(head), bytes(mdh_def.Channel_header()))
    return first + b"".join(each + coil.astype(np.complex64).tobytes() for coil in samples)


def twix(name, measurements, version="VE", **protocol):
    """A Siemens file. Each measurement is a list of (samples, names of flags, counters and other fields)."""
    values = "".join(f"{key} = {value}\n" for key, value in (PROTOCOL | protocol).items())
    text = f"### ASCCONV BEGIN ###\n{values}\n### ASCCONV END ###".encode()
    start = (struct.pack("<2I9sI", 10240, 1, b"MeasYaps", len(text)) + text).ljust(10240)
    ending = None, ["ACQEND"], {}
    parts = [start + b"".join(_block(*each, version) for each in (*blocks, ending)) for blocks in measurements]
    places = np.cumsum([10240, *map(len, parts)])
    entries = b"".join(struct.pack("<2I2Q128x", 1, 1, place, len(part)) for place, part in zip(places, parts))
    index = b"" if version == "VB" else (struct.pack("<2I", 0, len(parts)) + entries).ljust(10240, b"\0")
    Path(name).write_bytes(index + b"".join(parts))
    return Path(name)

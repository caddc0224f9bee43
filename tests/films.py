"""Test films, all made from the real radiographs in the pydicom-data package."""

import io
from functools import cache
from importlib.resources import files

import cv2
import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, config, dcmread, dcmwrite, uid

SAMPLES = files("data_store") / "data"

_USUAL_TAGS = {
    "PatientName": "Doe^Jane",
    "PatientID": "P-1",
    "PatientBirthDate": "19700101",
    "PatientSex": "F",
    "StudyDate": "20260101",
    "StudyTime": "120000",
    "StudyID": "1",
    "AccessionNumber": "A-1",
    "ReferringPhysicianName": "",
    "SeriesNumber": 1,
    "InstanceNumber": 1,
    "Modality": "CR",
    "BodyPartExamined": "CHEST",
    "ViewPosition": "PA",
}


@cache
def _sample(name, long_side):
    shown = -dcmread(SAMPLES / name).pixel_array.astype("f4")  # Both samples are MONOCHROME1.
    size = [round(side * long_side / max(shown.shape)) for side in shown.shape[::-1]]
    shown = cv2.resize(shown, size, interpolation=cv2.INTER_AREA if long_side < 1760 else cv2.INTER_CUBIC)
    pixels = cv2.normalize(shown, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    pixels.flags.writeable = False
    return pixels


def chest(long_side=512):
    """Return a frontal chest film in 8 bits, a little taller than it is wide."""
    return _sample("RG1_UNCR.dcm", long_side)


def leg(long_side=512):
    """Return a radiograph of a leg in 8 bits."""
    return _sample("RG3_UNCR.dcm", long_side)


def picture(image, kind="PNG", **options):
    """Save an array or a Pillow image as a file's bytes."""
    out = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(out, kind, **options)
    return out.getvalue()


def png(pixels=None):
    """Write these pixels, or the chest film, as a PNG."""
    return picture(chest() if pixels is None else pixels, compress_level=1)


def deepen(pixels, bits):
    """Spread 8-bit values over more bits."""
    return np.round(pixels * ((2**bits - 1) / 255)).astype("u2")


def dataset(pixels=None, **tags):
    """Return a 12-bit PA chest film with fresh UIDs that shows these 8-bit pixels. `Tag=None` drops a tag."""
    stored = deepen(chest() if pixels is None else pixels, 12)
    return stored_dataset(stored, 12, **{"WindowCenter": 2048, "WindowWidth": 4096, **tags})


def stored_dataset(stored, bits, **tags):
    """Return a PA chest radiograph that holds exactly these stored values."""
    ds = Dataset()
    ds.file_meta = FileMetaDataset()
    ds.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    ds.SOPClassUID = uid.ComputedRadiographyImageStorage
    ds.StudyInstanceUID = uid.generate_uid()
    ds.SeriesInstanceUID = uid.generate_uid()
    ds.update(_USUAL_TAGS)
    ds.set_pixel_data(stored, "RGB" if stored.ndim == 3 else "MONOCHROME2", bits)
    with config.disable_value_validation():
        for keyword, value in tags.items():
            ds.pop(keyword, None)
            if value is not None:
                setattr(ds, keyword, value)
    return ds


def write(ds):
    """Write a dataset as a DICOM file."""
    out = io.BytesIO()
    dcmwrite(out, ds, enforce_file_format=True)
    return out.getvalue()


def dicom(pixels=None, **tags):
    """Write what `dataset` returns as a DICOM file."""
    return write(dataset(pixels, **tags))

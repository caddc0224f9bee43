"""Low-level writers, for files that no library will write."""

import io
import itertools
import struct
import zlib

import numpy as np
from pydicom import Dataset, dcmwrite, encaps, uid

from tests.films import write

ITEM = b"\xfe\xff\x00\xe0"
END_OF_ITEM = b"\xfe\xff\x0d\xe0" + bytes(4)
END_OF_SEQUENCE = b"\xfe\xff\xdd\xe0" + bytes(4)
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


def chunk(kind, data):
    """Write one PNG chunk."""
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_of(height, width, idat, *, bits=8, colour=0, interlaced=False, extra=b""):
    """Write a PNG around compressed rows, with `extra` chunks before them."""
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, interlaced))
    return b"\x89PNG\r\n\x1a\n" + header + extra + chunk(b"IDAT", idat) + chunk(b"IEND", b"")


def grey_png(values, *, bits=8, interlaced=False):
    """Write a grey PNG of up to 8 bits."""
    passes = [values[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [values]
    rows = (np.packbits(np.unpackbits(row[:, None], 1)[:, -bits:]) for part in passes for row in part)
    return png_of(*values.shape, _compressed(rows), bits=bits, interlaced=interlaced)


def animated_png(first, *others):
    """Write an animated PNG of 8-bit grey frames, each shown for a second."""
    height, width = first.shape
    numbers = itertools.count()

    def control():
        return chunk(b"fcTL", struct.pack(">5I2H2B", next(numbers), width, height, 0, 0, 1, 1, 0, 0))

    before = chunk(b"acTL", struct.pack(">II", 1 + len(others), 0)) + control()
    after = b"".join(
        control() + chunk(b"fdAT", struct.pack(">I", next(numbers)) + _compressed(frame)) for frame in others
    )
    end = chunk(b"IEND", b"")
    return png_of(height, width, _compressed(first), extra=before).removesuffix(end) + after + end


def _compressed(rows):
    return zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))


def item(**tags):
    """Return a dataset with these attributes."""
    ds = Dataset()
    ds.update(tags)
    return ds


def table(entries, bits, *, first=0, vr="OW", dtype="<u2"):
    """Return a sequence that holds one lookup table."""
    ds = Dataset()
    ds.add_new("LUTDescriptor", "US", [len(entries) % 2**16, first % 2**16, bits])
    entries = np.round(entries).astype(dtype)
    ds.add_new("LUTData", vr, entries.tobytes() if vr == "OW" else entries.tolist())
    return [ds]


def in_syntax(ds, syntax):
    """Write a dataset in a transfer syntax."""
    ds.file_meta.TransferSyntaxUID = syntax
    return write(ds)


def encapsulated(ds, syntax, *frames, fragments=1):
    """Write a dataset with these compressed frames as its pixels."""
    ds.PixelData = encaps.encapsulate([bytes(frame) for frame in frames], fragments_per_frame=fragments)
    ds["PixelData"].VR = "OB"
    ds["PixelData"].is_undefined_length = True
    return in_syntax(ds, syntax)


def with_pixel_data(ds, values):
    """Write a dataset with exactly these bytes as its pixels."""
    ds.PixelData = values.tobytes()
    return write(ds)


def big_endian(ds):
    """Write a dataset in Explicit VR Big Endian."""
    ds.PixelData = np.frombuffer(ds.PixelData, "u2").byteswap().tobytes()
    ds["PixelData"].VR = "OW"
    return in_syntax(ds, uid.ExplicitVRBigEndian)


def run_length(ds):
    """Write a dataset in RLE."""
    ds.compress(uid.RLELossless, encoding_plugin="pydicom")
    return write(ds)


def bare(ds, *, implicit_vr, little_endian=True):
    """Write a dataset with no preamble and no file meta information."""
    out = io.BytesIO()
    dcmwrite(out, Dataset(ds), implicit_vr=implicit_vr, little_endian=little_endian)
    return out.getvalue()


def deflated(ds, body, *, zeros):
    """Write the file meta information of `ds`, then `body` and that many MiB of zeros."""
    content = in_syntax(ds, uid.DeflatedExplicitVRLittleEndian)
    return content[: 144 + int.from_bytes(content[140:144], "little")] + deflate(body, zeros=zeros)


def deflate(body, *, zeros):
    """Deflate `body` and that many MiB of zeros, without ever holding them."""
    packer = zlib.compressobj(wbits=-15)
    start = packer.compress(body) + packer.flush(zlib.Z_FULL_FLUSH)
    mebibyte = packer.compress(bytes(2**20)) + packer.flush(zlib.Z_FULL_FLUSH)
    return start + mebibyte * zeros + packer.flush()

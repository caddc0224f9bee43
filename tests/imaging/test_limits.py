"""Bombs are refused quickly in little memory, and damaged files fail only as film errors."""

import json
import random
import struct
import subprocess
import sys
import tracemalloc
import zlib

import imagecodecs as codecs
import numpy as np
import pytest
from pydicom import uid

from cxr_triage.errors import FilmError, FilmTooLargeError
from cxr_triage.imaging import MAX_FILE_BYTES, decode, read_header
from tests.films import dataset, dicom, picture
from tests.imaging.forms import FILM, FORMS, U12, j2k, lossless, twelve
from tests.imaging.writers import bare, chunk, deflate, deflated, encapsulated, png_of

MUTANTS_PER_FORM = 25

UNDER_A_MEMORY_CAP = """
import json, pathlib, resource, sys, time
from cxr_triage.errors import FilmError
from cxr_triage.imaging import decode

used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 200 * 2**20,) * 2)
results = {}
for path in pathlib.Path(sys.argv[1]).iterdir():
    content = path.read_bytes()
    start = time.process_time()
    try:
        decode(content)
        outcome = "read", ""
    except FilmError as error:
        outcome = error.code, error.message
    results[path.name] = [*outcome, time.process_time() - start]
print(json.dumps(results))
"""


def patched(stream, marker, offset, layout, *values):
    """Overwrite the values that lie `offset` bytes after a marker."""
    stream = bytearray(stream)
    struct.pack_into(layout, stream, stream.index(marker) + offset, *values)
    return bytes(stream)


def header(**tags):
    """Write the elements of the film that come before its pixels."""
    return bare(dataset(FILM, PixelData=None, **tags), implicit_vr=False)


def element(group, number, vr, length):
    """Write the start of an element with a four-byte length."""
    return struct.pack("<HH2s2xI", group, number, vr, length)


def zlib_zeros(mebibytes):
    """Write a zlib stream of zeros, with a wrong checksum."""
    return b"\x78\x9c" + deflate(b"", zeros=mebibytes) + bytes(4)


def bombs():
    """Return files by name, grouped by the outcome that each must have."""
    gibibyte = 2**30
    opening = b"\xfe\xff\x00\xe0\xff\xff\xff\xff"
    sequence = element(0x0040, 0x0275, b"SQ", 2**32 - 1)
    pixels = element(0x7FE0, 0x10, b"OW", gibibyte)
    items = b"\xfe\xff\x00\xe0\0\0\0\0" * 130_000
    whole = element(0x7FE0, 0x10, b"OW", U12.nbytes) + U12.tobytes()
    progressive = picture(FILM, "JPEG", progressive=True)
    last_scan = progressive[progressive.rindex(b"\xff\xda") : -2]
    tiny = zlib.compress(bytes(2))
    text = chunk(b"zTXt", b"k\0\0" + zlib_zeros(1024))
    wide_j2k = patched(j2k(U12), b"\xff\x51", 6, ">2I", 8000, 8000)
    wide_j2k = patched(wide_j2k, b"\xff\x51", 22, ">2I", 8000, 8000)
    jpeg_ls = codecs.jpegls_encode(U12)
    oversize = b"\xff\xf8" + struct.pack(">HBBII", 12, 4, 4, 40000, 40000)
    return {
        "too_many_pixels": {
            "png": png_of(40000, 40000, zlib_zeros(1526)),
            "jpeg": patched(picture(FILM, "JPEG"), b"\xff\xc0", 5, ">2H", 40000, 40000),
            "dicom": dicom(FILM, Rows=40000, Columns=40000),
            "deflated": deflated(dataset(FILM), header(Rows=32768, Columns=16384) + pixels, zeros=1024),
            "lying lossless": twelve(uid.JPEGLossless, patched(lossless(U12), b"\xff\xc3", 5, ">i", -1)),
            "lying jpeg-ls": twelve(uid.JPEGLSLossless, patched(jpeg_ls, b"\xff\xf7", 5, ">i", -1)),
            "lying jpeg 2000": twelve(uid.JPEG2000, patched(j2k(U12), b"\xff\x51", 6, ">2I", 40000, 40000)),
        },
        "file_too_large": {
            "deep colour png": png_of(8000, 8000, zlib_zeros(489), bits=16, colour=6),
            "png chunks": png_of(1, 1, tiny, extra=chunk(b"teXt", b"") * 200_001),
            "dicom fragments": twelve(uid.JPEGLossless, lossless(U12))[:-8] + items * 2,
            "jpeg scans": progressive[:-2] + last_scan * 200 + b"\xff\xd9",
            "deflated pixels": deflated(dataset(FILM), header() + pixels, zeros=1024),
            "deflated element": deflated(dataset(FILM), element(9, 0x1001, b"OB", gibibyte), zeros=1024),
            "deflated zeros": deflated(dataset(FILM), header(), zeros=1024),
            "empty items": header() + sequence + items * 8,
            "jpeg 2000 tiles": twelve(uid.JPEG2000, patched(j2k(U12), b"\xff\x51", 22, ">2I", 1, 1)),
            "jpeg 2000 blocks": twelve(uid.JPEG2000, patched(wide_j2k, b"\xff\x52", 10, ">H", 0)),
        },
        "corrupt_file": {
            "png with endless rows": png_of(10, 10, zlib_zeros(1024)),
            "jpeg 2000 larger than its header": twelve(uid.JPEG2000, wide_j2k),
            "jpeg-ls resized": twelve(
                uid.JPEGLSLossless, jpeg_ls.replace(b"\xff\xda", oversize + b"\xff\xda")
            ),
            "endless nesting": header() + (sequence + opening) * 10**4,
            "endless runs": encapsulated(
                dataset(FILM, BitsAllocated=8),
                uid.RLELossless,
                struct.pack("<2I56x", 1, 64) + b"\x81\0" * 2**22,
            ),
        },
        "read": {
            "sized items": header() + element(0x0040, 0x0275, b"SQ", len(items)) + items + whole,
            "png text": png_of(1, 1, tiny, extra=text),
            "deflated tail": deflated(dataset(FILM), bare(dataset(FILM), implicit_vr=False), zeros=1024),
        },
    }


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory through /proc and RLIMIT_AS")
def test_bombs_end_quickly_under_a_memory_cap(tmp_path):
    expected = {}
    for code, files in bombs().items():
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
            expected[name] = code
    run = subprocess.run(
        [sys.executable, "-c", UNDER_A_MEMORY_CAP, tmp_path], capture_output=True, check=True
    )
    results = json.loads(run.stdout)
    assert {name: code for name, (code, _, _) in results.items()} == expected
    assert [name for name, (_, message, _) in results.items() if "memory" in message] == []
    assert {name: seconds for name, (_, _, seconds) in results.items() if seconds > 2} == {}


@pytest.mark.parametrize("alpha", [255, 0], ids=["opaque", "partly clear"])
def test_the_largest_rgba_png_takes_little_more_memory_than_its_pixels(alpha):
    packer = zlib.compressobj(1)
    rows = (b"\0" + bytes([90, 90, 90, 255]) * 4000 + bytes([200, 200, 200, alpha]) * 4000) * 100
    idat = b"".join(packer.compress(rows) for _ in range(80)) + packer.flush()
    content = png_of(8000, 8000, idat, colour=6)
    tracemalloc.start()
    try:
        pixels = decode(content).pixels
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (pixels[0, 0], pixels[0, -1]) == (90, 200 if alpha else 0)
    assert 244 < peak / 2**20 < 350


def test_a_file_past_the_limit_is_refused():
    with pytest.raises(FilmTooLargeError, match="256 MiB"):
        decode(bytes(MAX_FILE_BYTES + 1))


def mutate(content, rng):
    """Damage a file, mostly in its own header or a codestream's, where it matters most."""
    mutant = bytearray(content)
    for _ in range(rng.choice([1, 1, 2, 8])):
        at = rng.randrange(min(len(mutant), rng.choice([200, 1200, 1200, 10**6])))
        size = rng.choice([1, 2, 4])
        change = rng.choice([rng.randbytes(size), bytes(size), b"\xff" * size, bytes([mutant[at] ^ 1])])
        mutant[at : at + rng.choice([len(change)] * 6 + [0, 9])] = change
    return bytes(mutant)


@pytest.mark.filterwarnings("ignore::UserWarning")  # pytest undoes the filter on pydicom's warnings.
@pytest.mark.parametrize("name", FORMS)
def test_a_mutant_is_a_film_or_a_film_error(name, capfd, monkeypatch):
    monkeypatch.setattr("secrets.randbelow", lambda limit: limit - 1)  # The same UIDs in every run.
    content = FORMS[name]()
    rng = random.Random(name)
    for _ in range(MUTANTS_PER_FORM):
        mutant = mutate(content, rng)
        try:
            film = decode(mutant)
        except FilmError:
            continue
        assert (film.pixels.dtype, film.pixels.ndim) == (np.uint8, 2)
        assert 0 < min(film.pixels.shape) <= max(film.pixels.shape) <= 1024
        if film.header is not None:
            assert [e.tag for e in film.header.iterall()] == [e.tag for e in read_header(mutant).iterall()]
    assert capfd.readouterr() == ("", "")

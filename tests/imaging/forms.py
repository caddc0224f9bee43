"""One small film in each kind of encoding. `FORMS` maps a name to what builds the file."""

import struct

import imagecodecs as codecs
import jpeg_ls
import numpy as np
from PIL import Image
from pydicom import uid

from tests.films import chest, dataset, deepen, dicom, picture, png, stored_dataset, write
from tests.imaging import writers
from tests.imaging.writers import encapsulated, in_syntax, item, table, with_pixel_data

FILM = chest(121)  # 121 by 114, so rows, columns and blocks cannot be mixed up unnoticed.
U12 = deepen(FILM, 12)
RGB = np.dstack([FILM] * 3)
NEUTRAL = np.full_like(FILM, 128)
OPAQUE = np.full_like(FILM, 255)
YBR = np.dstack([FILM, NEUTRAL, NEUTRAL])
SIGNED = U12.astype("i2") - 2048
STRAY = U12 | np.random.default_rng(0).integers(16, size=FILM.shape, dtype="u2") << 12
SHUFFLE = np.random.default_rng(0).permutation(256).astype("u1")
INDICES = np.argsort(SHUFFLE).astype("u1")[FILM]
ROOTS = np.round(np.sqrt(FILM / 255) * 4095).astype("u2")
SQUARING = np.linspace(0, 1, 4096) ** 2
LOGITS = np.round(2048 + 250 * np.log((FILM + 0.4) / (255.4 - FILM))).astype("u2")

WINDOW = {"WindowCenter": 2048, "WindowWidth": 4096}
SIGNED_WINDOW = {"WindowCenter": 0, "WindowWidth": 4096}
NEGATIVE = {"PhotometricInterpretation": "MONOCHROME1"}
JPEG = {"kind": "JPEG", "quality": 98}


def native(stored, bits, **tags):
    """Write these stored values without compression."""
    return write(stored_dataset(stored, bits, **tags))


def twelve(syntax, frame, **options):
    """Wrap a compressed frame in the header of the 12-bit film."""
    return encapsulated(dataset(FILM), syntax, frame, **options)


def colour(photometric, **tags):
    """Return the film as an 8-bit colour dataset."""
    return stored_dataset(RGB, 8, PhotometricInterpretation=photometric, **tags)


def j2k(values, bits=12, **options):
    """Encode a JPEG 2000 codestream."""
    return codecs.jpeg2k_encode(values, bitspersample=bits, **{"codecformat": "j2k", **options})


def lossless(values, bits=12, predictor=1):
    """Encode lossless JPEG."""
    return codecs.jpeg8_encode(values, lossless=True, predictor=predictor, bitspersample=bits)


def palette_png():
    """Write the film as indices into a shuffled palette."""
    image = Image.fromarray(INDICES).convert("P")
    image.putpalette(SHUFFLE.repeat(3).tobytes())
    return picture(image)


def palette_dicom(entries, bits):
    """Write the film as indices into these palette entries."""
    ds = stored_dataset(INDICES, 8, PhotometricInterpretation="PALETTE COLOR")
    for channel in "Red", "Green", "Blue":
        ds.add_new(f"{channel}PaletteColorLookupTableDescriptor", "US", [256, 0, bits])
        ds.add_new(f"{channel}PaletteColorLookupTableData", "OW", entries.tobytes())
    return write(ds)


def oriented(orientation, **options):
    """Store the film so that this Exif orientation shows it upright."""
    undo = [None, None, "FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_90"]
    method = Image.Transpose[[*undo, "TRANSVERSE", "ROTATE_270"][orientation]]
    exif = Image.Exif()
    exif.update({0x010F: "Maker", 0x0112: orientation})
    exif.endian = "<>"[orientation % 2]
    return picture(Image.fromarray(FILM).transpose(method), exif=exif, **options)


def enhanced():
    """Write the film with its transforms in functional groups."""
    rescale = item(PixelValueTransformationSequence=[item(RescaleSlope=-1, RescaleIntercept=4095)])
    voi = item(FrameVOILUTSequence=[item(VOILUTSequence=table(SQUARING * 4095, 12))])
    groups = {"SharedFunctionalGroupsSequence": [rescale], "PerFrameFunctionalGroupsSequence": [voi]}
    return native(4095 - ROOTS, 12, NumberOfFrames=1, **groups)


def with_sequences():
    """Write the film with an icon, a private sequence and trailing padding."""
    ds = dataset(FILM, IconImageSequence=[item(Rows=1, Columns=2, BitsAllocated=8, PixelData=b"ab")])
    ds["IconImageSequence"].is_undefined_length = True
    ds.private_block(0x0029, "MAKER", create=True).add_new(1, "SQ", [item(PatientID="other")])
    ds.DataSetTrailingPadding = bytes(16)
    return write(ds)


def with_commas(ds):
    """Write each decimal point of the rescale and the window as a comma."""
    content = write(ds)
    for number in b"0.2500000", b"100.0625", b"2148.0625\\9.25":
        assert content.count(number) == 1
        content = content.replace(number, number.replace(b".", b","))
    return content


def unknown_sequence(*, nested):
    """Write a big-endian film with a UN sequence, whose items are little endian, before the patient."""
    content = writers.big_endian(dataset(FILM))
    items = writers.ITEM + b"\xff" * 4 + writers.bare(item(CodeValue="RPID16"), implicit_vr=True)
    items += writers.END_OF_ITEM + writers.END_OF_SEQUENCE
    sequence = bytes.fromhex("0008 1032") + b"UN\0\0" + b"\xff" * 4 + items
    if nested:
        opening = bytes.fromhex("0008 1110") + b"SQ\0\0" + bytes.fromhex("ffffffff fffee000 ffffffff")
        sequence = opening + sequence + bytes.fromhex("fffee00d 00000000 fffee0dd 00000000")
    name = content.index(bytes.fromhex("0010 0010") + b"PN")
    return content[:name] + sequence + content[name:]


def padded_run_length():
    """Write RLE whose segments each decode to one byte more than the picture needs."""
    high, low = (codecs.packbits_encode(plane.astype("u1").tobytes() + b"\0") for plane in (U12 >> 8, U12))
    return twelve(uid.RLELossless, struct.pack("<3I52x", 2, 64, 64 + len(high)) + high + low)


def with_length(content):
    """Give encapsulated pixel data a length in place of its delimiter."""
    head, _, items = content.removesuffix(writers.END_OF_SEQUENCE).partition(b"OB\0\0\xff\xff\xff\xff")
    return head + b"OB\0\0" + struct.pack("<I", len(items)) + items


FORMS = {
    "png": lambda: png(FILM),
    "png rgb": lambda: png(RGB),
    "png rgba": lambda: png(np.dstack([RGB, OPAQUE])),
    "png grey and alpha": lambda: png(np.dstack([FILM, OPAQUE])),
    "png drawn in alpha": lambda: png(np.dstack([OPAQUE, FILM])),
    "png with unused alpha": lambda: png(np.dstack([RGB, 0 * FILM])),
    "png 16-bit rgb": lambda: codecs.png_encode(deepen(RGB, 16)),
    "png 16-bit alpha": lambda: codecs.png_encode(deepen(np.dstack([OPAQUE, FILM]), 16)),
    "png palette": palette_png,
    "png interlaced": lambda: writers.grey_png(FILM, interlaced=True),
    "png animated, one frame": lambda: writers.animated_png(FILM),
    "png exif": lambda: oriented(6),
    **{f"png {n} bits in 16": lambda n=n: png(deepen(FILM, n)) for n in (8, 10, 12, 14, 16)},
    "jpeg": lambda: picture(FILM, **JPEG),
    "jpeg colour": lambda: picture(RGB, **JPEG),
    "jpeg rgb-coded": lambda: picture(RGB, keep_rgb=True, **JPEG),
    "jpeg cmyk": lambda: picture(Image.fromarray(RGB).convert("CMYK"), **JPEG),
    "jpeg black ink": lambda: picture(Image.fromarray(FILM).convert("CMYK"), **JPEG),
    "jpeg progressive": lambda: picture(RGB, progressive=True, **JPEG),
    "jpeg restarts": lambda: picture(FILM, restart_marker_rows=1, **JPEG),
    "jpeg 12-bit": lambda: codecs.jpeg8_encode(U12, 98, bitspersample=12),
    "jpeg broken exif": lambda: picture(FILM, exif=b"Exif\0\0II*\0\xff\xff", **JPEG),
    **{f"jpeg exif {n}": lambda n=n: oriented(n, **JPEG) for n in range(2, 9)},
    # Containers.
    "dicom": lambda: dicom(FILM),
    "implicit vr": lambda: in_syntax(dataset(FILM), uid.ImplicitVRLittleEndian),
    "deflated": lambda: in_syntax(dataset(FILM), uid.DeflatedExplicitVRLittleEndian),
    "big endian": lambda: writers.big_endian(dataset(FILM)),
    "big endian 8-bit": lambda: writers.big_endian(stored_dataset(FILM, 8)),
    "no preamble": lambda: dicom(FILM)[128:],
    "no prefix": lambda: dicom(FILM)[132:],
    "no meta, implicit": lambda: writers.bare(dataset(FILM), implicit_vr=True),
    "no meta, explicit": lambda: writers.bare(dataset(FILM), implicit_vr=False),
    "no meta, big": lambda: writers.bare(stored_dataset(FILM, 8), implicit_vr=False, little_endian=False),
    "implicit called explicit": lambda: (
        dicom(FILM).partition(b"\x08\x00\x16\x00UI")[0] + writers.bare(dataset(FILM), implicit_vr=True)
    ),
    "icon and private tags": with_sequences,
    "big endian, un sequence": lambda: unknown_sequence(nested=False),
    "big endian, nested un sequence": lambda: unknown_sequence(nested=True),
    "stray item delimiter": lambda: dicom(FILM).replace(
        b"\x10\0\x10\0PN", writers.END_OF_ITEM + b"\x10\0\x10\0PN"
    ),
    "for presentation": lambda: dicom(FILM, PresentationIntentType="FOR PRESENTATION"),
    # Pixel cells.
    "8-bit": lambda: native(FILM, 8),
    "32-bit": lambda: with_pixel_data(dataset(FILM, BitsAllocated=32, BitsStored=32), U12.astype("u4")),
    "stray high bits": lambda: with_pixel_data(dataset(FILM), STRAY),
    "high bit 15": lambda: with_pixel_data(dataset(FILM, HighBit=15), U12 << 4 | 9),
    "signed": lambda: native(SIGNED, 16, **SIGNED_WINDOW),
    "signed, not extended": lambda: with_pixel_data(stored_dataset(SIGNED, 12), SIGNED & 0xFFF),
    "rgb": lambda: native(RGB, 8, WindowCenter=60, WindowWidth=100),
    "ybr": lambda: with_pixel_data(colour("YBR_FULL"), YBR),
    "ybr planar": lambda: with_pixel_data(colour("YBR_FULL", PlanarConfiguration=1), YBR.transpose(2, 0, 1)),
    "ybr 422": lambda: with_pixel_data(
        colour("YBR_FULL_422"), np.hstack([FILM.reshape(-1, 2), NEUTRAL.reshape(-1, 2)])
    ),
    "palette 16-bit": lambda: palette_dicom(deepen(SHUFFLE, 16), 16),
    "palette 8-bit": lambda: palette_dicom(SHUFFLE, 8),
    "palette 8 bits in 16": lambda: palette_dicom(SHUFFLE.astype("u2"), 16),
    # Display.
    "no window": lambda: native(U12, 16),
    "no window, offset": lambda: native(U12 + 9000, 16),
    "monochrome1": lambda: native(4095 - U12, 12, **WINDOW, **NEGATIVE),
    "monochrome1, no window": lambda: native(4095 - U12, 16, **NEGATIVE),
    "monochrome1, off centre": lambda: native(
        5095 - U12, 14, WindowCenter=3048, WindowWidth=4096, **NEGATIVE
    ),
    "monochrome1 and inverse": lambda: native(4095 - U12, 12, PresentationLUTShape="INVERSE", **NEGATIVE),
    "inverse shape": lambda: native(4095 - U12, 12, **WINDOW, PresentationLUTShape="INVERSE"),
    "negative slope": lambda: native(2047 - SIGNED, 16, RescaleSlope=-1, RescaleIntercept=4095, **WINDOW),
    "zero slope": lambda: dicom(FILM, RescaleSlope=0, RescaleIntercept=0),
    "sigmoid": lambda: native(LOGITS, 12, WindowCenter=2048, WindowWidth=1000, VOILUTFunction="SIGMOID"),
    "linear exact": lambda: native(
        U12, 12, RescaleSlope=0.000488, WindowCenter=1, WindowWidth=2, VOILUTFunction="LINEAR_EXACT"
    ),
    "two windows": lambda: dicom(FILM, WindowCenter=[2048, 3000], WindowWidth=[4096, 2000]),
    **{
        f"window {centre}/{width}": lambda c=centre, w=width: dicom(FILM, WindowCenter=c, WindowWidth=w)
        for centre, width in [
            (0, 0),
            (2048, -5),
            (40, 400),
            (32768, 65536),
            (90000, 10),
            ("", ""),
            ("NaN", 9),
        ]
    },
    "voi table before window": lambda: native(ROOTS, 12, VOILUTSequence=table(SQUARING * 4095, 12), **WINDOW),
    "voi table as numbers": lambda: native(ROOTS, 12, VOILUTSequence=table(SQUARING * 1023, 10, vr="US")),
    "voi table, wrong depth": lambda: native(ROOTS, 12, VOILUTSequence=table(SQUARING * 4095, 16)),
    "voi table, packed": lambda: native(ROOTS, 12, VOILUTSequence=table(SQUARING * 255, 8, dtype="u1")),
    "voi table, full length": lambda: native(
        ROOTS * 16, 16, VOILUTSequence=table(SQUARING.repeat(16) * 65535, 16)
    ),
    "voi table, signed": lambda: native(
        ROOTS.astype("i2") - 2048, 12, VOILUTSequence=table(SQUARING * 4095, 12, first=-2048)
    ),
    "voi table, implicit": lambda: in_syntax(
        stored_dataset(ROOTS, 12, VOILUTSequence=table(SQUARING * 4095, 12)), uid.ImplicitVRLittleEndian
    ),
    "voi table, big endian": lambda: writers.big_endian(
        stored_dataset(ROOTS, 12, VOILUTSequence=table(SQUARING * 4095, 12, dtype=">u2"))
    ),
    "voi table, empty": lambda: dicom(FILM, VOILUTSequence=[item()]),
    "modality table": lambda: native(ROOTS, 12, ModalityLUTSequence=table(SQUARING * 4095, 16), **WINDOW),
    "rf table for measuring": lambda: dicom(
        FILM,
        SOPClassUID=uid.XRayRadiofluoroscopicImageStorage,
        ModalityLUTSequence=table(SQUARING * 4095, 16),
    ),
    "decimal commas": lambda: with_commas(
        stored_dataset(
            U12 * 4,
            14,
            RescaleSlope="0.2500000",
            RescaleIntercept="100.0625",
            WindowCenter=["2148.0625", "9.25"],
            WindowWidth=[4096, 9],
        )
    ),
    "functional groups": enhanced,
    # Compression.
    "rle": lambda: writers.run_length(dataset(FILM)),
    "rle padded": padded_run_length,
    "rle rgb": lambda: writers.run_length(colour("RGB")),
    "baseline": lambda: encapsulated(stored_dataset(FILM, 8), uid.JPEGBaseline8Bit, picture(FILM, **JPEG)),
    "baseline ybr": lambda: encapsulated(colour("YBR_FULL_422"), uid.JPEGBaseline8Bit, picture(RGB, **JPEG)),
    "extended, 10 bits": lambda: encapsulated(
        stored_dataset(deepen(FILM, 10), 10, WindowCenter=512, WindowWidth=1024),
        uid.JPEGExtended12Bit,
        codecs.jpeg8_encode(deepen(FILM, 10), 90, bitspersample=12),
    ),
    **{f"lossless {n}": lambda n=n: twelve(uid.JPEGLossless, lossless(U12, predictor=n)) for n in (1, 4, 7)},
    "lossless fragments": lambda: twelve(uid.JPEGLosslessSV1, lossless(U12), fragments=5),
    "lossless with a length": lambda: with_length(twelve(uid.JPEGLosslessSV1, lossless(U12), fragments=2)),
    "lossless, no offset table": lambda: twelve(uid.JPEGLosslessSV1, lossless(U12)).replace(
        writers.ITEM + struct.pack("<2I", 4, 0), b""
    ),
    "lossless stray bits": lambda: twelve(uid.JPEGLosslessSV1, lossless(STRAY, 16)),
    "lossless signed": lambda: encapsulated(
        stored_dataset(SIGNED, 12), uid.JPEGLosslessSV1, lossless(SIGNED.view("u2") & 0xFFF)
    ),
    "lossless rgb": lambda: encapsulated(colour("RGB"), uid.JPEGLosslessSV1, lossless(RGB, 8)),
    "jpeg-ls": lambda: twelve(uid.JPEGLSLossless, codecs.jpegls_encode(U12)),
    "jpeg-ls near": lambda: twelve(uid.JPEGLSNearLossless, codecs.jpegls_encode(U12, 9)),
    "jpeg-ls planar": lambda: encapsulated(
        colour("RGB"), uid.JPEGLSLossless, jpeg_ls.encode_array(RGB.transpose(2, 0, 1), interleave_mode=0)
    ),
    "jpeg 2000": lambda: twelve(uid.JPEG2000Lossless, j2k(U12, reversible=True)),
    "jpeg 2000 lossy": lambda: twelve(uid.JPEG2000, j2k(U12, level=65, reversible=False)),
    "jpeg 2000 in jp2": lambda: twelve(uid.JPEG2000Lossless, j2k(U12, codecformat="jp2")),
    "jpeg 2000 signed": lambda: encapsulated(stored_dataset(SIGNED, 12), uid.JPEG2000Lossless, j2k(SIGNED)),
    "jpeg 2000 sign in header": lambda: encapsulated(
        stored_dataset(SIGNED, 12), uid.JPEG2000Lossless, j2k(SIGNED.view("u2") & 0xFFF)
    ),
    "jpeg 2000 stray bits": lambda: twelve(uid.JPEG2000Lossless, j2k(STRAY, 16)),
    "jpeg 2000 sign not extended": lambda: encapsulated(
        stored_dataset(SIGNED, 12), uid.JPEG2000Lossless, j2k(SIGNED & 0xFFF, 16)
    ),
    "jpeg 2000 rct": lambda: encapsulated(colour("YBR_RCT"), uid.JPEG2000Lossless, j2k(RGB, 8)),
    "htj2k": lambda: twelve(uid.HTJ2KLossless, codecs.htj2k_encode(U12, reversible=True)),
    "mislabelled codec": lambda: twelve(uid.JPEG2000Lossless, lossless(U12)),
    "encapsulated uncompressed": lambda: twelve(uid.JPEGLSLossless, U12.tobytes()).replace(
        b"1.2.840.10008.1.2.4.80", b"1.2.840.10008.1.2.1.98"
    ),
}

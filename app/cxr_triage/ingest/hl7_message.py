"""HL7 v2 messages as plain text values, in both directions.

hl7apy knows the structure of segments and dates. It does not read character sets or escape sequences, and it
leaves a sequence such as `\\F\\` in a name unescaped when it writes, so those steps are here.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, tzinfo
from enum import IntEnum
from functools import cached_property
from typing import Any, Self

from hl7apy.consts import VALIDATION_LEVEL
from hl7apy.exceptions import HL7apyException
from hl7apy.parser import get_message_info, parse_segment
from hl7apy.utils import get_datetime_info

APPLICATION = "CXR-TRIAGE"
"""Our name in the messages that we send. It is how we know one of them when it comes back."""

VERSION = "2.5.1"
"""The version that we write. Versions only add fields at the end, so it also reads the earlier ones."""

NULL = '""'
"""The value that tells a receiver to clear a field. An empty field means "no change"."""

CHARACTER_SETS = {
    "ASCII": "ascii",
    "ISO IR6": "ascii",
    **{f"8859/{part}": f"iso8859-{part}" for part in (1, 2, 3, 4, 5, 6, 7, 8, 9, 15)},
    "ISO IR14": "iso2022_jp_ext",
    "ISO IR87": "iso2022_jp_ext",
    "ISO IR159": "iso2022_jp_ext",
    "GB 18030-2000": "gb18030",
    "KS X 1001": "euc_kr",
    "BIG-5": "big5",
    "UNICODE": "utf-8",
    "UNICODE UTF-8": "utf-8",
    # These are not in the standard's table, but systems send them.
    "UTF-8": "utf-8",
    "ISO-8859-1": "iso8859-1",
    "WINDOWS-1252": "cp1252",
}
"""Python's codec for each value of MSH-18 (HL7 table 0211)."""

_MAX_DELIMITERS = 50_000
"""hl7apy makes an object for each value, so this bounds the time and memory that one message can take."""

_MAX_HEADER_BYTES = 4096
_DELIMITERS = {"F": "FIELD", "S": "COMPONENT", "T": "SUBCOMPONENT", "R": "REPETITION", "E": "ESCAPE"}
_ESCAPES = str.maketrans(
    {
        **{chr(code): f"\\X{code:02X}\\" for code in (*range(0x20), 0x7F)},
        **{character: f"\\{letter}\\" for character, letter in zip("|^&~\\", _DELIMITERS, strict=True)},
    }
)
_UNDECODED = re.compile("[\udc80-\udcff]")


class ErrorCode(IntEnum):
    """The codes of HL7 table 0357 that a negative acknowledgement can carry."""

    SEGMENT_SEQUENCE_ERROR = 100
    REQUIRED_FIELD_MISSING = 101
    DATA_TYPE_ERROR = 102
    TABLE_VALUE_NOT_FOUND = 103
    UNSUPPORTED_MESSAGE_TYPE = 200
    UNSUPPORTED_VERSION_ID = 203
    APPLICATION_INTERNAL_ERROR = 207


class MessageError(ValueError):
    """A message cannot be used. The text names the field at fault and quotes nothing, so it may be logged."""

    def __init__(self, code: ErrorCode, text: str) -> None:
        super().__init__(text)
        self.code = code


def escape(text: str) -> str:
    """Make any text safe as one value of a message that has the usual delimiters."""
    return text.translate(_ESCAPES)


def timestamp(moment: datetime) -> str:
    """Write a time to the second, with its offset from UTC."""
    return f"{moment:%Y%m%d%H%M%S%z}"


@dataclass
class _Syntax:
    """How one message is written, and how much more of it we are willing to parse."""

    delimiters: dict[str, str]
    codec: str
    budget: int = _MAX_DELIMITERS

    def parse(self, line: str) -> Any:
        self.budget -= sum(line.count(self.delimiters[name]) for name in _DELIMITERS.values())
        if self.budget < 0:
            text = f"The message has over {_MAX_DELIMITERS:,} delimiters in the segments that are read."
            raise MessageError(ErrorCode.DATA_TYPE_ERROR, text)
        try:
            return parse_segment(line, VERSION, self.delimiters, VALIDATION_LEVEL.TOLERANT)
        except HL7apyException, ValueError, ArithmeticError:
            raise MessageError(ErrorCode.DATA_TYPE_ERROR, f"The {line[:3]} segment is malformed.") from None

    def unescape(self, text: str) -> str:
        mark = re.escape(self.delimiters["ESCAPE"])
        return re.sub(f"{mark}([FSTREHN]|X(?:[0-9A-Fa-f]{{2}})+|\\.[a-z]{{2}}){mark}", self._replace, text)

    def _replace(self, match: re.Match[str]) -> str:
        sequence = match[1]
        if sequence in _DELIMITERS:
            return self.delimiters[_DELIMITERS[sequence]]
        if sequence.startswith("X"):
            return bytes.fromhex(sequence[1:]).decode(self.codec, "surrogateescape")
        return "" if sequence in "HN" else " "  # The rest only highlight text or break its lines.


@dataclass(frozen=True)
class Field:
    """One repetition of a field."""

    name: str
    """Its place as the standard writes it, such as `PID-3`."""
    _values: dict[tuple[int, int], str]
    _syntax: _Syntax

    def text(self, component: int = 1, subcomponent: int = 1) -> str:
        """Return one value without its escapes and padding. An absent value is empty."""
        text = self._syntax.unescape(self._values.get((component, subcomponent), ""))
        if _UNDECODED.search(text):
            cause = f"{self.name} is not {self._syntax.codec} text. Name its character set in MSH-18."
            raise MessageError(ErrorCode.DATA_TYPE_ERROR, cause)
        return text.replace("\0", "").strip()


class Segment:
    """One line of a message. It is parsed when it is first read, so one that we ignore costs nothing."""

    def __init__(self, line: str, syntax: _Syntax) -> None:
        self.name = line[:3]
        self._line = line
        self._syntax = syntax

    def repetitions(self, number: int) -> list[Field]:
        """Return each repetition of a field."""
        return self._fields.get(f"{self.name}_{number}", [])

    def text(self, number: int, component: int = 1, subcomponent: int = 1) -> str:
        """Return one value of a field's first repetition. An absent value is empty."""
        return next((field.text(component, subcomponent) for field in self.repetitions(number)), "")

    def time(self, number: int, zone: tzinfo | None, *, fold: int = 0) -> datetime | None:
        """Return a field's time, or None if it holds no time of day.

        A time without an offset is taken to be in `zone` or, if that is None, in this machine's zone.
        `fold` is that of `datetime`.
        """
        text = self.text(number)
        if text in ("", NULL):
            return None
        try:
            moment, form, offset, _ = get_datetime_info(text)
            zone = datetime.strptime(offset, "%z").tzinfo if offset else zone
            local: datetime = moment.replace(tzinfo=zone, fold=fold)
            aware = local if zone else local.astimezone()
        except ValueError, OverflowError:
            cause = f"{self.name}-{number} is not a time of the form YYYYMMDDHHMMSS+ZZZZ."
            raise MessageError(ErrorCode.DATA_TYPE_ERROR, cause) from None
        return aware if "%H" in form else None

    @cached_property
    def _fields(self) -> dict[str, list[Field]]:
        fields = defaultdict(list)
        for field in self._syntax.parse(self._line).children:
            values = {
                (component_number, number): _text_of(subcomponent.value)
                for component_number, component in _numbered(field.children)
                for number, subcomponent in _numbered(component.children)
            }
            fields[field.name].append(Field(str(field.name).replace("_", "-"), values, self._syntax))
        return fields


class Message:
    """A message that has been received."""

    def __init__(self, segments: list[Segment], codec: str) -> None:
        self.header = segments[0]
        self.all_segments = segments
        self.codec = codec

    @classmethod
    def parse(cls, content: bytes, *, codec: str = "utf-8") -> Self:
        """Read a message in the character set of its MSH-18 or, if that is empty, in `codec`.

        A byte that is wrong for the character set is an error only in a value that is read. So a stray byte
        in a comment does not hold up an order.
        """
        content = content.removeprefix(b"\xef\xbb\xbf").strip()
        names = [field.text().upper() for field in cls.parse_header(content).header.repetitions(18)]
        # A later repetition names a set that the text switches to, and its codec covers the first set too.
        if name := next(filter(None, reversed(names)), None):
            if name not in CHARACTER_SETS:
                cause = "MSH-18 names a character set that is not supported. Send UNICODE UTF-8."
                raise MessageError(ErrorCode.TABLE_VALUE_NOT_FOUND, cause)
            codec = CHARACTER_SETS[name]
        try:
            return cls._split(content.decode(codec, "surrogateescape"), codec)
        except UnicodeDecodeError:
            raise MessageError(ErrorCode.DATA_TYPE_ERROR, f"The message is not {codec} text.") from None

    @classmethod
    def parse_header(cls, content: bytes) -> Self:
        """Read only MSH, a byte to a character. That is enough to answer a message that cannot be read."""
        line = re.split(b"[\r\n]", content.removeprefix(b"\xef\xbb\xbf").lstrip(), maxsplit=1)[0]
        return cls._split(line[:_MAX_HEADER_BYTES].decode("latin-1"), "latin-1")

    def segments(self, name: str) -> list[Segment]:
        """Return the segments that have this name, in order."""
        return [segment for segment in self.all_segments if segment.name == name]

    @classmethod
    def _split(cls, text: str, codec: str) -> Self:
        # Segments end in a carriage return. A message that went through a text file has line feeds instead.
        lines = text.split("\r" if "\r" in text else "\n", _MAX_DELIMITERS)
        if len(lines) > _MAX_DELIMITERS:
            raise MessageError(
                ErrorCode.DATA_TYPE_ERROR, f"The message has over {_MAX_DELIMITERS:,} segments."
            )
        try:
            delimiters, _, _ = get_message_info(lines[0][:_MAX_HEADER_BYTES])
        except HL7apyException, IndexError:
            cause = "The message does not begin with MSH and its five delimiters."
            raise MessageError(ErrorCode.SEGMENT_SEQUENCE_ERROR, cause) from None
        syntax = _Syntax(delimiters, codec)
        return cls([Segment(line.strip(), syntax) for line in lines if line.strip()], codec)


def _numbered(children: Iterable[Any]) -> Iterable[tuple[int, Any]]:
    """Pair each of hl7apy's elements with its position. One such as `CX_4` has it in its name."""
    position = 0
    for child in children:
        suffix = (child.name or "").rpartition("_")[2]
        position = int(suffix) if suffix.isdigit() else position + 1
        yield position, child


def _text_of(value: Any) -> str:
    """Return the text that hl7apy was given. It keeps text as it came, but converts numbers and dates."""
    if not value:
        return ""
    return value.value if isinstance(value.value, str) else str(value.to_er7())

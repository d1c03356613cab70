"""The scalar values of histories: few, so that they collide, and at the edges of each type."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Scalar:
    json: Any
    spellings: tuple[str, ...]


def quote(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def bare(json: Any, *others: str) -> Scalar:
    return Scalar(json, (str(json), *others))


def quoted(json: str, *others: str) -> Scalar:
    return Scalar(json, (quote(json), *others))


def integers(largest: int) -> list[Scalar]:
    return [bare(number) for number in (-largest - 1, -100, -1, 0, 1, 2, 7, 100, largest)]


def strings(*texts: str) -> list[Scalar]:
    return [quoted(text, quote(text), f"$${text}$$") for text in sorted(texts)]


ASCII = ("", " ", "A", "NULL", "a", "a\\b", "a:b", "ab", "b; -- c", "it's", '{"x", y}', "10", "9")
UNICODE = (*ASCII, "line\nbreak", "é", "日本", "\uff5e", "🪦")

# These are exact in 32 bits, since Cassandra's float has 32 and Barrow's has 64.
FLOATS = [
    bare(-1024.5),
    bare(-1.0, "-1"),
    bare(0.0, "0"),
    bare(0.15625, "1.5625e-1"),
    bare(1.0, "1", "1."),
    bare(2.5),
    bare(4096.0, "4.096E3"),
]
NON_FINITE = [bare("-Infinity"), bare("Infinity", "infinity"), bare("NaN", "nan")]

# Each list is in its type's order, so that a slice can be drawn the right way round.
SCALARS: dict[str, list[Scalar]] = {
    "ascii": strings(*ASCII),
    "text": strings(*UNICODE),
    "varchar": strings(*UNICODE),
    "blob": [
        *(bare(f"0x{digits}") for digits in ("", "00", "0000", "0001", "7f", "80")),
        bare("0xcafe", "0XCAFE"),
        bare("0xff"),
    ],
    "boolean": [Scalar(False, ("false", "FALSE")), Scalar(True, ("true", "True"))],
    "tinyint": integers(2**7 - 1),
    "smallint": integers(2**15 - 1),
    "int": integers(2**31 - 1),
    "bigint": integers(2**63 - 1),
    "varint": [bare(number) for number in (-(10**27), -129, -1, 0, 1, 127, 128, 2**64, 10**28 - 1)],
    # No trailing zeros: Cassandra keeps them, and they would decide ties and tell keys apart.
    "decimal": [
        bare("-12345678901234.56789012345678"),
        bare("-1.5"),
        bare("0"),
        bare("0.0000001", "1e-7"),
        bare("0.1"),
        bare("1"),
        bare("1.25", "125E-2"),
        bare("100"),
    ],
    "float": FLOATS,
    "double": [bare(-1e300), *FLOATS, bare(123456789.1), bare(1e20, "1.0E20")],
    "date": [
        quoted("0001-01-01"),
        quoted("1969-12-31", "2147483647"),
        quoted("1970-01-01", "2147483648"),
        quoted("2024-02-29"),
        quoted("2024-03-01"),
        quoted("9999-12-31"),
    ],
    "time": [
        quoted("00:00:00", "0"),
        quoted("00:00:00.000000001", "1"),
        quoted("04:05:06.7", "'04:05:06.700'"),
        quoted("14:30:00"),
        quoted("23:59:59.999999999", "86399999999999"),
    ],
    "timestamp": [
        quoted("0001-01-01 00:00:00Z"),
        quoted("1969-12-31 23:59:59.999Z", "-1"),
        quoted("1970-01-01", "0", "'1970-01-01T00:00:00+0000'"),
        quoted("2024-01-31 14:30", "'2024-01-31T16:30+02:00'", "'2024-01-31 09:30:00-0500'"),
        quoted("2024-01-31T14:30:00.12Z", "1706711400120", "'2024-01-31 14:30:00.120 UTC'"),
        quoted("9999-12-31 23:59:59.999+0000"),
    ],
    # No two of version 1 share a time, as Barrow would order those like timeuuids.
    "uuid": [
        bare("00000000-0000-0000-0000-000000000000"),
        bare("ffffffff-0000-11ee-8000-000000000001"),
        bare("00000000-0001-11ee-8000-000000000001"),
        bare("9e107d9d-372b-3682-9bd8-1d3542a419d6"),
        bare("123e4567-e89b-42d3-a456-426614174000", "123E4567-E89B-42D3-A456-426614174000"),
        bare("f47ac10b-58cc-4372-a567-0e02b2c3d479"),
        bare("018d5fed-5240-7000-8000-000000000000"),
    ],
    "timeuuid": [
        bare("13814000-1dd2-11b2-8080-808080808080", "min_timeuuid(0)"),
        bare("ffffffff-0000-11ee-8000-000000000001"),
        bare("00000000-0001-11ee-8000-000000000080"),
        bare("00000000-0001-11ee-8000-000000000001"),
        bare("ad310000-bfcb-11ee-8080-808080808080", "minTimeuuid('2024-01-31')"),
        bare("ad310000-bfcb-11ee-9234-0123456789ab"),
        bare("ad31270f-bfcb-11ee-7f7f-7f7f7f7f7f7f", "maxTimeuuid('2024-01-31')"),
    ],
    "inet": [
        quoted("0.0.0.0"),
        quoted("::1", "'0:0:0:0:0:0:0:1'"),
        quoted("10.0.0.2"),
        quoted("10.0.0.10"),
        quoted("2001:db8::ff00:42", "'2001:DB8::FF00:42'"),
        quoted("192.0.2.1"),
    ],
    "duration": [
        bare("-1d2h", "-P1DT2H"),
        bare("0s"),
        bare("1h30m", "90m", "PT1H30M"),
        bare("1d2h", "P1DT2H"),
        bare("26h"),
        bare("2w", "14d", "P2W"),
        bare("1y2mo3d4h5m6s", "P0001-02-03T04:05:06"),
        bare("1mo8ms9us7ns"),
    ],
}

"""What can be rented, from price lists in the form of SkyPilot's `vms.csv`."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from math import isfinite
from os.path import exists
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from wingrad.errors import FileError
from wingrad.plan.files import read_text

EXAMPLE = str(Path(__file__).with_name("prices") / "aws-2025-01.csv")
_NEEDED = ("InstanceType", "AcceleratorName", "AcceleratorCount", "vCPUs", "Price", "Region")
_OPTIONAL = ("SpotPrice", "AvailabilityZone")
CLOUDS = ("aws", "azure", "gcp", "lambda")
_TITLE_LINES = 20

# Google lists GPUs apart from their hosts. These hosts come only with their GPUs.
_HOSTS = {
    "A100": lambda count: f"a2-{'mega' if count == 16 else 'high'}gpu-{count}g",
    "A100-80GB": lambda count: f"a2-ultragpu-{count}g",
    "H100": lambda count: f"a3-highgpu-{count}g",
    "H100-MEGA": lambda count: f"a3-megagpu-{count}g",
    "H200": lambda count: f"a3-ultragpu-{count}g",
    "B200": lambda count: f"a4-highgpu-{count}g",
    "L4": lambda count: f"g2-standard-{4 if count == 1 else 12 * count}",
    **dict.fromkeys(("V100", "P100", "P4"), lambda count: f"n1-standard-{8 * count}"),
    **dict.fromkeys(("T4", "K80"), lambda count: f"n1-standard-{4 * count}"),
}
_ONLY_WITH_GPUS = re.compile(r"(a[2-4]|g[24])-")


class Offer(NamedTuple):
    cloud: str
    region: str
    zone: str
    instance_type: str
    accelerator: str | None
    gpus: int
    vcpus: int
    price: float  # an hour
    is_spot: bool


def read_catalogs(sources: Sequence[str]) -> list[Offer]:
    """Each machine in a region's cheapest zone. A source is a path or a URL, or `CLOUD=` that."""
    cheapest: dict[Offer, Offer] = {}
    for offer in (each for source in sources for each in _read(source)):
        key = offer._replace(zone="", price=0)
        cheapest[key] = min(
            cheapest.get(key, offer), offer, key=lambda each: (each.price, each.zone)
        )
    return sorted(cheapest.values(), key=lambda each: (each.price, str(each)))


def _read(source: str) -> list[Offer]:
    named = None if exists(source) else re.fullmatch(r"([\w-]+)=(.+)", source)
    source = named[2] if named else source
    rows = list(_rows(source, named[1].lower() if named else _cloud_of(source)))
    hosts = {(r.region, r.zone, r.instance_type, r.is_spot): r for r in rows if not r.accelerator}
    offers = [
        row
        for row in rows
        if row.instance_type and (row.gpus or not _ONLY_WITH_GPUS.match(row.instance_type))
    ]
    for row in rows:
        if not row.instance_type and row.accelerator in _HOSTS:
            key = row.region, row.zone, _HOSTS[row.accelerator](row.gpus), row.is_spot
            if host := hosts.get(key):
                whole = round(host.price + row.price, 8)
                offers.append(
                    host._replace(accelerator=row.accelerator, gpus=row.gpus, price=whole)
                )
    if not offers:
        raise FileError(f"{source} has no machine with a price")
    return offers


def _cloud_of(source: str) -> str:
    path = PurePosixPath(source.partition("?")[0] if "://" in source else Path(source).absolute())
    name = (path.parent.name if path.stem == "vms" else path.stem).lower()
    return next((word for word in re.findall("[a-z]+", name) if word in CLOUDS), name)


def _rows(source: str, cloud: str) -> Iterator[Offer]:
    """Without fractions of GPUs, GPUs without a name, and prices that are missing or 0."""
    text = io.StringIO(read_text(source, may_be_url=True), newline="")
    skipped, delimiter, columns = _header(source, text)
    reader = csv.reader(text, delimiter=delimiter)
    try:
        for cells in reader:
            row = {name: cells[i].strip() if i < len(cells) else "" for name, i in columns.items()}
            if not any(row.values()) or row["Price"].casefold() == "price":
                continue
            where = f"{source}, line {skipped + reader.line_num}"
            if (
                len(cells) <= max(columns[name] for name in _NEEDED)
                or not row["Region"][:1].isalpha()
            ):
                raise FileError(
                    f"{where} has no region's name, but {row['Region']!r:.40}; remove the line, "
                    "or look for a stray comma"
                )
            gpus, vcpus, *prices = (
                _number(row.get(name, ""), delimiter, f"{where}: {name}")
                for name in ("AcceleratorCount", "vCPUs", "Price", "SpotPrice")
            )
            if gpus.is_integer() and bool(gpus) == bool(row["AcceleratorName"]):
                place = cloud, row["Region"], row.get("AvailabilityZone", "")
                machine = row["InstanceType"], row["AcceleratorName"] or None, int(gpus), int(vcpus)
                pairs = zip(prices, (False, True), strict=True)
                yield from (Offer._make((*place, *machine, *pair)) for pair in pairs if pair[0])
    except csv.Error as error:
        raise FileError(f"{source}, line {skipped + reader.line_num}: {error}") from None


def _header(source: str, text: io.StringIO) -> tuple[int, str, dict[str, int]]:
    """Its line's number, the delimiter and the places of the columns."""
    missing = list(_NEEDED)
    for number, line in enumerate(islice(text, _TITLE_LINES), start=1):
        delimiter = max(",;\t", key=line.count)
        found = [re.sub(r"[\s\"_]", "", cell).casefold() for cell in line.split(delimiter)]
        places = {
            n: found.index(n.casefold()) for n in _NEEDED + _OPTIONAL if n.casefold() in found
        }
        missing = min(missing, [name for name in _NEEDED if name not in places], key=len)
        if not missing:
            for name in (name for name in places if found.count(name.casefold()) > 1):
                raise FileError(f"{source} has two columns {name}; remove one")
            return number, delimiter, places
    raise FileError(f"{source} is no SkyPilot catalog: it has no column {', '.join(missing)}")


def _number(cell: str, delimiter: str, what: str) -> float:
    digits = cell.strip("$ \N{NO-BREAK SPACE}")
    if delimiter == ";" or re.fullmatch(r"0,\d+|\d+,(\d\d?|\d{4,})", digits):
        digits = digits.replace(",", ".")
    try:
        number = float(digits or 0) if digits.casefold() not in ("nan", "n/a", "#n/a") else 0.0
    except ValueError:
        number = -1.0
    if number < 0 or not isfinite(number):
        raise FileError(f"{what} is {cell!r:.40}, and must be a number like 0.526")
    return number

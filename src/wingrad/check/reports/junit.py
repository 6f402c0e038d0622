"""A report as JUnit XML: a suite for each level, a test for each operator, network or scenario."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from wingrad.atomic import atomic_write
from wingrad.check.verdict import Status
from wingrad.text import printable


def write_junit(path: str, report: Mapping[str, Any]) -> None:
    root = Element("testsuites", name="wingrad check", time=str(report["seconds"]))
    for level in report["levels"]:
        suite = SubElement(root, "testsuite", name=level)
        properties = SubElement(suite, "properties")
        for name in ("format", "backend", "model", "seed"):
            if report[name] is not None:
                SubElement(properties, "property", name=name, value=printable(str(report[name])))
        suite.extend(_test(each, report) for each in report["subjects"] if each["level"] == level)
        _tally(suite)
    _tally(root)
    indent(root)
    with atomic_write(path) as temporary:
        ElementTree(root).write(temporary, "utf-8", xml_declaration=True)


def _tally(parent: Element) -> None:
    tags = Counter(each.tag for each in parent.iter())
    for name, tag in (("tests", "testcase"), ("failures", "failure"), ("skipped", "skipped")):
        parent.set(name, str(tags[tag]))


def _test(subject: Mapping[str, Any], report: Mapping[str, Any]) -> Element:
    """XML has no way to write most control characters, so all text goes through `printable`."""
    classname = printable(f"{report['backend']}.{subject['level']}")
    test = Element("testcase", classname=classname, name=printable(subject["name"]))
    counts = ", ".join(f"{subject[status]} {status}" for status in Status if subject[status])
    if findings := [report["findings"][number - 1] for number in subject["findings"]]:
        titles = printable("; ".join(each["title"] for each in findings))
        failure = SubElement(test, "failure", message=titles, type=findings[0]["kind"])
        failure.text = "\n\n".join(map(_described, findings))
    elif not subject[Status.PASS]:
        SubElement(test, "skipped", message=counts)
    SubElement(test, "system-out").text = counts
    return test


def _described(finding: Mapping[str, Any]) -> str:
    lines = finding["title"], finding["message"], *finding["graph"], finding["reproducer"]
    return "\n".join(map(printable, filter(None, lines)))

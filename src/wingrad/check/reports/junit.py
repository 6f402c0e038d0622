"""A report as JUnit XML: a suite for each level, a test for each operator, network or scenario.

Each planned case without a verdict is a skipped test of its own. A CI server shows those as green,
so each open question is an error too.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any
from xml.etree.ElementTree import Element, ElementTree, SubElement, indent

from wingrad.atomic import FileKind, atomic_write
from wingrad.check.verdict import Status
from wingrad.text import printable

JUNIT = FileKind.matching(
    "a JUnit report that `wingrad check` wrote", rb'<\?xml[^>]*>\s*<testsuites name="wingrad check"'
)
_TALLIES = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}


def write_junit(path: str, report: Mapping[str, Any]) -> None:
    root = Element("testsuites", name="wingrad check", time=str(report["seconds"]))
    for level in report["levels"]:
        suite = SubElement(root, "testsuite", name=level)
        properties = SubElement(suite, "properties")
        for name in ("format", "backend", "model", "seed"):
            if report[name] is not None:
                SubElement(properties, "property", name=name, value=printable(str(report[name])))
        suite.extend(_tests(level, report))
    if report["open_questions"]:
        suite = SubElement(root, "testsuite", name="verdict")
        for number, question in enumerate(report["open_questions"], start=1):
            test = _test(report, "verdict", f"open question {number}")
            SubElement(test, "error", message=printable(question), type="no verdict")
            suite.append(test)
    for parent in (*root, root):
        tags = Counter(each.tag for each in parent.iter())
        parent.attrib |= {name: str(tags[tag]) for name, tag in _TALLIES.items()}
    indent(root)
    with atomic_write(path, JUNIT) as temporary:
        ElementTree(root).write(temporary, "utf-8", xml_declaration=True)


def _tests(level: str, report: Mapping[str, Any]) -> Iterator[Element]:
    unjudged = [each for each in report["unjudged"] if each["level"] == level]
    apart = Counter(each["subject"] for each in unjudged)
    for subject in report["subjects"]:
        cases = sum(subject[status] for status in Status)
        if subject["level"] == level and cases > apart[subject["name"]]:
            yield _subject_test(subject, report)
    for case in unjudged:
        test = _test(report, level, case["origin"])
        SubElement(test, "skipped", message=printable(case["message"] or case["status"]))
        yield test


def _test(report: Mapping[str, Any], group: str, name: str) -> Element:
    """XML has no way to write most control characters, so all text goes through `printable`."""
    classname = printable(f"{report['backend']}.{group}")
    return Element("testcase", classname=classname, name=printable(name))


def _subject_test(subject: Mapping[str, Any], report: Mapping[str, Any]) -> Element:
    test = _test(report, subject["level"], subject["name"])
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

"""`pytest tests/conformance` ends with a tally. `-rP` adds the reasons for refusals."""

from collections import Counter, defaultdict


def pytest_terminal_summary(terminalreporter):
    tallies = {
        report.head_line.partition("[")[2][:-1]: value
        for outcome in ("passed", "failed")
        for report in terminalreporter.stats.get(outcome, [])
        for key, value in report.user_properties
        if key == "tally"
    }
    if not tallies:
        return
    agreed, failed, refusals = zip(*tallies.values(), strict=True)
    reasons, entries = Counter(), defaultdict(list)
    for name, refused in zip(tallies, refusals, strict=True):
        reasons.update(refused)
        for reason in refused:
            entries[reason].append(name)
    terminalreporter.write_line(
        f"PyTorch's samples of {len(tallies)} entries: {sum(agreed)} agreed, "
        f"{reasons.total()} refused, {sum(failed)} wrong or crashed"
    )
    if terminalreporter.hasopt("P"):
        for reason, count in reasons.most_common():
            terminalreporter.write_line(f"{count:6} {reason} ({', '.join(entries[reason][:4])})")

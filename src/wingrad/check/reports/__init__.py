"""What a run leaves behind: a page, JUnit XML and a reproducer for each finding."""

from wingrad.check.reports.junit import JUNIT, write_junit
from wingrad.check.reports.page import PAGE, write_page
from wingrad.check.reports.reproducer import write_reproducer

__all__ = ["JUNIT", "PAGE", "write_junit", "write_page", "write_reproducer"]

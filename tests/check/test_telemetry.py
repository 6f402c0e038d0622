import subprocess
import sys

STAND_IN = """
try:
    import openvino.tools.ovc
except ImportError:
    pass
Core = object
"""


def test_openvino_is_imported_without_the_converter_that_reports_it(tmp_path):
    (tmp_path / "openvino" / "tools").mkdir(parents=True)
    (tmp_path / "openvino" / "__init__.py").write_text(STAND_IN)
    (tmp_path / "openvino" / "tools" / "ovc.py").write_text("print('sent')")
    for module, expected in ("openvino", "sent\n"), ("wingrad.check.adapters.openvino", ""):
        command = [sys.executable, "-c", f"import {module}"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True) == expected

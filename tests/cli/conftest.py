import pytest

import wingrad as wg
from wingrad.cli import main


@pytest.fixture
def wingrad(capsys):
    def invoke(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return stopped.value.code, *capsys.readouterr()

    threads = wg.get_num_threads()
    yield invoke
    wg.set_num_threads(threads)

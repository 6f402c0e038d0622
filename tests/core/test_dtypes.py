import numpy as np
import pytest

import wingrad as wg


def test_an_element_type_cannot_be_made_again():
    with pytest.raises(wg.DTypeError, match=r"use wg\.float32"):
        wg.dtype("float32", "f")
    assert wg.from_numpy(np.ones(2, np.float32)).dtype is wg.float32

"""The three ways in which `x @ weight.T` reaches the micro-kernel."""

import wingrad as wg
import wingrad.nn.functional as F


def eager(x, weight):
    return F.linear(wg.tensor(x), wg.tensor(weight)).numpy()


def packed(x, weight):
    kept = wg.tensor(weight)
    return wg.function(lambda rows: F.linear(rows, kept))(wg.tensor(x)).numpy()


def convolved(x, weight):
    images = wg.tensor(x.T[None, :, :, None].copy())
    return F.conv2d(images, wg.tensor(weight[:, :, None, None])).numpy()[0, :, :, 0].T

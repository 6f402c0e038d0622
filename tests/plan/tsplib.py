"""TSPLIB's files, with the rounding by which its optima are defined."""

import csv
import re

import numpy as np


def optima(folder):
    with open(folder / "optima.csv", newline="") as file:
        return {row["name"]: int(row["optimum"]) for row in csv.DictReader(file)}


def distances(path):
    header, numbers = re.split(r"(?:NODE_COORD|EDGE_WEIGHT)_SECTION", path.read_text(), maxsplit=1)
    fields = dict(re.findall(r"(\w+)\s*:\s*(\S+)", header))
    values = np.array(re.split("EOF|DISPLAY_DATA_SECTION", numbers)[0].split(), float)
    count, kind = int(fields["DIMENSION"]), fields["EDGE_WEIGHT_TYPE"]
    if kind == "EXPLICIT":
        matrix = np.zeros((count, count))
        places = {
            "FULL_MATRIX": np.nonzero(matrix == 0),
            "LOWER_DIAG_ROW": np.tril_indices(count),
            "UPPER_DIAG_ROW": np.triu_indices(count),
            "UPPER_ROW": np.triu_indices(count, 1),
        }
        matrix[places[fields["EDGE_WEIGHT_FORMAT"]]] = values
        return np.maximum(matrix, matrix.T)
    points = values.reshape(count, 3)[:, 1:]
    if kind == "GEO":
        north, east = (3.141592 * (np.trunc(points) + 5 * np.modf(points)[0] / 3) / 180).T
        across, up, both = (
            np.cos(east - east[:, None]),
            np.cos(north - north[:, None]),
            np.cos(north + north[:, None]),
        )
        angles = np.arccos(np.clip(((1 + across) * up - (1 - across) * both) / 2, -1, 1))
        return np.floor(6378.388 * angles + 1) * (1 - np.eye(count))
    straight = np.linalg.norm(points - points[:, None], axis=2)
    return np.ceil(straight / 10**0.5) if kind == "ATT" else np.floor(straight + 0.5)

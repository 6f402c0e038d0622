"""What `wingrad run` does only for an ONNX file."""

from dataclasses import replace

from wingrad.cli.common import print_json, read_lines, say
from wingrad.cli.running.printing import described, lines_of
from wingrad.errors import ArgumentError, FileError
from wingrad.models.interface import Interface
from wingrad.models.predicting import Predictor
from wingrad.models.predicting.network import OnnxNetwork
from wingrad.models.predicting.opening import of_onnx
from wingrad.models.predicting.photos import PhotoPredictor
from wingrad.onnx.arrays import read_inputs, write_outputs


def run_on_arrays(
    model: str, paths: list[str], output: str | None, as_json: bool, device: str
) -> None:
    network = OnnxNetwork(model, device)
    outputs = network(*read_inputs(paths, network.inputs))
    if output is not None:
        write_outputs(output, outputs)
    if as_json:
        return print_json(model=model, file=output, outputs=described(outputs))
    for line in lines_of(outputs):
        say(line)
    if output is not None:
        say(f"wrote {output}")
    return None


def open_with_options(
    model: str,
    device: str,
    labels: str | None,
    pixels: str | None,
    bgr: bool,
    size: tuple[int, int] | None,
) -> Predictor:
    network, known = OnnxNetwork(model, device), Interface.of_file(model)
    interface = known.overridden(pixels, bgr, size)
    if labels is not None:
        interface = replace(interface, label_names=_read_labels(labels))
    predictor = of_onnx(network, interface)
    if labels is not None and predictor.gives == "arrays":
        raise ArgumentError(
            "--labels is for a classifier, with one row of scores, but the model gives "
            + ", ".join(map(str, network.outputs))
        )
    if isinstance(predictor, PhotoPredictor) and not (interface.preprocessing or interface.pixels):
        say(f"photos are read as {predictor.read}; --pixels and --bgr change that", stderr=True)
    return predictor


def _read_labels(path: str) -> list[str]:
    lines = read_lines(path)
    if not lines[1:]:
        raise FileError(f"{path} holds no list of classes; write one name on each line")
    return lines

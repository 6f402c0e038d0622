"""The headings under which a long page of the reference groups its names."""

from manual.surface import Name

# A name's family is the file that defines it. These join small files, or say more than their names.
FILES = {
    "Activations": "activation",
    "Arithmetic": "elementwise",
    "Augmentation policies": "autoaugment",
    "Blurring and erasing": "spoiling",
    "Combining transforms": "base basic",
    "Complex values": "complex_parts complex_tensor",
    "Counting, searching and sorting": "searching sorting tallies",
    "Creation": "constructors grids",
    "Dropout": "dropping",
    "Dtypes and devices": "cast device dtype formats promotion wingrad",
    "Files, NumPy and DLPack": "exchange io",
    "Geometry": "pixels tv_tensors warping",
    "Gradients": "autograd backward mode views",
    "Graphs": "graph",
    "In place": "inplace",
    "Indexing": "gathering placing slicing",
    "Layers as functions": "nn",
    "Lazy layers": "lazy",
    "Linear algebra": "diagonals einsum linalg matrices products",
    "Linear layers and attention": "attention dense",
    "Losses and distances": "adaptive ctc distances loss margins other_losses",
    "Mathematical functions": "logarithms unary",
    "Modules and parameters": "containers module parallel parameter",
    "Normalisation": "batch_norm normalization",
    "Precision and threads": "amp backends precision",
    "Properties": "descriptions size tensor",
    "Random numbers": "generator random random_fills",
    "Recurrent layers": "cells recurrent",
    "Reductions and statistics": "moments order_statistics reductions",
    "Resampling": "resize spatial",
    "Scans and calculus": "calculus running scans",
    "Shapes and views": "arranging movement strided view_forms",
    "Special functions": "bessel error_functions gamma",
    "Training and quantising": "quantization train",
    "Transformers": "decoder transformer",
}
_TITLES = {file: title for title, files in FILES.items() for file in files.split()}
_OF_TENSOR_FUNCTIONS = ("compositions", "core", "ops")


def family_of(name: Name) -> str:
    if name.kind in ("module", "data"):
        return "Submodules" if name.kind == "module" else "Constants"
    *packages, file = (name.original or name).home.split(".")
    # What the top level takes from a package such as `graph` is one family.
    if name.path.count(".") == 1 and packages[1:] and packages[1] not in _OF_TENSOR_FUNCTIONS:
        file = packages[1]
    return _TITLES.get(file, file.strip("_").replace("_", " ").capitalize())

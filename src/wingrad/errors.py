"""The errors that Wingrad raises for a caller's mistake.

Each kind also derives from the built-in exception that Python or PyTorch code would catch.
"""


class WingradError(RuntimeError):
    """Base of every error below. The message names the cause and, where one exists, the remedy."""


class ArgumentError(WingradError, ValueError):
    """An argument is out of range or not supported."""


class ShapeError(WingradError, ValueError):
    """Tensor shapes break an op's rule."""


class DTypeError(WingradError, TypeError):
    """An op does not take this element type, or this mix of them."""


class DeviceError(WingradError):
    """A device is unavailable, or tensors that must share one do not."""


class OutOfMemoryError(DeviceError):
    """A GPU has no room for a tensor."""


class IndexingError(WingradError, IndexError):
    """An index or a dimension number is out of range."""


class WriteError(WingradError):
    """An in-place write is not allowed, or one has outdated the entry of a state dict in use."""


class AutogradError(WingradError):
    """A gradient was asked for that cannot be computed."""


class GraphError(WingradError):
    """A dataflow graph was built, traced or run wrongly."""


class TrainingError(WingradError):
    """A training run has diverged."""


class DistributedError(WingradError):
    """The ranks of a data-parallel run differ, or cannot reach each other."""


class FileError(WingradError):
    """A file cannot be read or written, or does not hold what it should."""


class MissingDependencyError(WingradError):
    """An optional package or program is not installed."""


def type_name(value: object) -> str:
    """For a message. PyTorch's classes have the names of Wingrad's, so they are told apart."""
    kind = type(value)
    is_pytorch = any(base.__module__.partition(".")[0] == "torch" for base in kind.__mro__)
    return f"PyTorch's {kind.__name__}" if is_pytorch else kind.__name__

import numpy as np
from ops.samples import Sample, booleans, integers, normal

from wingrad.errors import ArgumentError, DTypeError, IndexingError, ShapeError

X = normal(2, 3, 4)
ON_X = {
    "reshape": lambda m, x: (m.reshape(x, (-1, 4)), x.reshape(x.shape[0], -1), x.view(-1)),
    "reshape_as": lambda m, x: x.reshape_as(x.mT),
    "flatten": lambda m, x: (x.flatten(), m.flatten(x, 1), x.flatten(0, -2), x.flatten(1, 1)),
    "unflatten": lambda m, x: x.unflatten(-1, (2, -1)),
    "unsqueeze": lambda m, x: (x.unsqueeze(0), x.unsqueeze(-1), m.unsqueeze(x, 2)),
    "squeeze": lambda m, x: (x[:, :1, :1].squeeze(), x[:, :1].squeeze((1, 2)), x.squeeze(1)),
    "permute": lambda m, x: (x.permute(2, 0, 1), m.permute(x, (-2, 2, 0))),
    "transpose": lambda m, x: (x.transpose(0, -1), x.mT, x[0].T, x[0].t(), x[0, 0].t()),
    "movedim": lambda m, x: (x.movedim(0, -1), m.movedim(x, (2, 0), (1, 2))),
    "expand": lambda m, x: (x[:, :1].expand(2, -1, 5, 4), x[0].expand_as(x)),
    "broadcast_to": lambda m, x: m.broadcast_to(x[0, 0, 0], (2, 2)),
    "sum_to_size": lambda m, x: (x.sum_to_size(3, 1), x.sum_to_size(()), x.sum_to_size(x.shape)),
    "repeat": lambda m, x: (x.repeat(2, 1, 3), x.repeat(2, 1, 1, 2), x.repeat(1, 0, 1)),
    "tile": lambda m, x: (m.tile(x, (2,)), x.tile((2, 1, 2, 1))),
    "flip": lambda m, x: (x.flip(0), m.flip(x, (-1, 1))),
    "roll": lambda m, x: (x.roll(1), x.roll(-5, 2), m.roll(x, (1, 3), (0, 1))),
    "diagonal": lambda m, x: (x.diagonal(), x.diagonal(1, 1, 2), m.diagonal(x, -2, 2, 0)),
    "diagonal_outside": lambda m, x: (x.diagonal(7, 1, 2), x.diagonal(-7, 1, 2)),
    "narrow": lambda m, x: (x.narrow(1, 1, 2), m.narrow(x, -1, -2, 2), x.narrow(1, 3, 0)),
    "select": lambda m, x: x.select(1, -1),
    "cat": lambda m, x: (m.cat([x, x[:1], x]), m.cat((x[..., :1], x), -1)),
    "cat_to_nothing": lambda m, x: m.cat([m.tensor([]), x], 1),
    "stack": lambda m, x: (m.stack([x, -x]), m.stack([x, x, x], -1)),
    "split": lambda m, x: (x.split(3, 2), m.split(x, [1, 0, 2], 1), x.split(9, 1)),
    "split_partly_used": lambda m, x: x.split(1, 1)[1],
    "chunk": lambda m, x: (x.chunk(2, 1), m.chunk(x, 3, -1), x.chunk(2)),
    "unbind": lambda m, x: x.unbind(1),
}
REFUSED = {
    "reshape_count": (lambda m, x: x.reshape(5, 5), ShapeError, "25 elements, not 24"),
    "reshape_remainder": (lambda m, x: x.reshape(5, -1), ShapeError, "no size for -1"),
    "reshape_two_free": (lambda m, x: x.reshape(-1, -1), ShapeError, "beside -1"),
    "reshape_negative": (lambda m, x: x.reshape(-2, -12), ShapeError, "negative"),
    "reshape_float": (lambda m, x: x.reshape(2.0, 12), DTypeError, "integer"),
    "flatten_order": (lambda m, x: x.flatten(2, 1), ArgumentError, "comes after"),
    "unflatten_count": (lambda m, x: x.unflatten(2, (3, 2)), ShapeError, "multiply to 4"),
    "unsqueeze_axis": (lambda m, x: x.unsqueeze(4), IndexingError, "out of range"),
    "permute_short": (lambda m, x: x.permute(1, 0), ShapeError, "each of the 3"),
    "permute_twice": (lambda m, x: x.permute(0, 1, -2), ArgumentError, "twice"),
    "t_of_batch": (lambda m, x: x.t(), ShapeError, "transpose"),
    "movedim_lengths": (lambda m, x: x.movedim((0, 1), 2), ArgumentError, "equally long"),
    "expand_size": (lambda m, x: x.expand(2, 6, 4), ShapeError, "does not stretch"),
    "expand_new_free": (lambda m, x: x.expand(-1, 2, 3, 4), ShapeError, "negative"),
    "sum_to_other_size": (lambda m, x: x.sum_to_size(2, 4), ShapeError, "does not stretch"),
    "repeat_short": (lambda m, x: x.repeat(2), ShapeError, "each dimension"),
    "narrow_long": (lambda m, x: x.narrow(1, 2, 2), IndexingError, "size 3"),
    "roll_lengths": (lambda m, x: x.roll((1, 2), 0), ArgumentError, "one shift"),
    "cat_shapes": (lambda m, x: m.cat([x, x.mT]), ShapeError, r"tensor 1 has \(2, 4, 3\)"),
    "cat_ranks": (lambda m, x: m.cat([x, x[..., 0]], 2), ShapeError, "tensor 1"),
    "cat_nothing": (lambda m, x: m.cat([]), ArgumentError, "at least one"),
    "cat_without_list": (lambda m, x: m.cat(x, x), DTypeError, "list of tensors"),
    "cat_scalars": (lambda m, x: m.cat([x.sum()]), ShapeError, "unsqueeze"),
    "stack_shapes": (lambda m, x: m.stack([x, x[:1]]), ShapeError, "one shape"),
    "split_sum": (lambda m, x: x.split([1, 1], 1), ShapeError, "add up to 3"),
    "split_zero": (lambda m, x: x.split(0), ArgumentError, "positive"),
    "chunk_zero": (lambda m, x: x.chunk(0), ArgumentError, "positive"),
    "shuffle_channels": (lambda m, x: m.pixel_shuffle(x, 2), ShapeError, "multiples"),
}

SAMPLES = [
    *(Sample(name, call, X) for name, call in ON_X.items()),
    *(
        Sample(name, call, X, error=kind, match=text)
        for name, (call, kind, text) in REFUSED.items()
    ),
    Sample(
        "scalar",
        lambda m, x: (
            x.flatten(),
            x.squeeze(0),
            x.transpose(0, -1),
            x.flip(0),
            x.repeat(2),
            x.roll(1),
        ),
        normal(),
    ),
    Sample(
        "empty",
        lambda m, x: (x.reshape(-1, 6), x.chunk(2), x.split(2), x.roll(1, 0), m.cat([x, x], 1)),
        normal(0, 3),
        symbolic=False,
    ),
    Sample("cat_promotes", lambda m, a, b: m.cat([a, b]), normal(2), integers(0, 9, 3)),
    Sample(
        "stack_promotes",
        lambda m, a, b: m.stack([a, b]),
        booleans(2),
        integers(0, 9, 2, dtype=np.int8),
    ),
    Sample("sum_booleans_to_size", lambda m, x: x.sum_to_size(1, 3), booleans(4, 3)),
    Sample("pixel_shuffle", lambda m, x: m.pixel_shuffle(x, 2), normal(2, 8, 2, 3)),
    Sample("pixel_unshuffle", lambda m, x: m.pixel_unshuffle(x, 2), normal(2, 2, 4, 6)),
]

from ops.samples import Sample, normal

import wingrad as wg


def layer_norm(shape, **options):
    return lambda m, x, *affine: m.nn.functional.layer_norm(x, shape, *affine, **options)


def rms_norm(shape, **options):
    return lambda m, x, *weight: m.nn.functional.rms_norm(x, shape, *weight, **options)


def group_norm(groups, **options):
    return lambda m, x, *affine: m.nn.functional.group_norm(x, groups, *affine, **options)


SAMPLES = [
    Sample("layer", layer_norm((7,)), normal(2, 3, 7), normal(7), normal(7)),
    Sample("layer_two_axes", layer_norm((3, 5), eps=0.1), normal(2, 3, 5), normal(3, 5)),
    Sample("layer_plain", layer_norm((19,)), normal(3, 19)),
    Sample("layer_empty", layer_norm((4,)), normal(0, 4), normal(4), normal(4)),
    Sample("layer_mismatch", layer_norm((4,)), normal(4, 3), error=wg.ShapeError, match="end in"),
    Sample("rms", rms_norm((7,)), normal(2, 3, 7), normal(7)),
    Sample("rms_two_axes", rms_norm((3, 5), eps=0.1), normal(2, 3, 5), normal(3, 5)),
    Sample("rms_tiny", rms_norm((19,)), normal(3, 19) * 1e-4, smooth=False),
    Sample("rms_empty", rms_norm((4,)), normal(0, 4), normal(4)),
    Sample("rms_mismatch", rms_norm((4,)), normal(4, 3), error=wg.ShapeError, match="end in"),
    Sample("group", group_norm(2), normal(2, 6, 3, 4), normal(6), normal(6)),
    Sample("group_per_channel", group_norm(3, eps=0.1), normal(2, 3, 9), normal(3), normal(3)),
    Sample("group_without_space", group_norm(2), normal(3, 12)),
    Sample("group_uneven", group_norm(4), normal(2, 6), error=wg.ArgumentError, match="4 equal"),
]

"""The families of timm and torchvision. A family is the models of one source file."""

import re
from collections import defaultdict
from functools import partial

import timm
import torch
from subjects import MOST_PARAMETERS, Subject, parameter_count
from torchvision import models

_SMALL_WORDS = ["test", "atto", "femto", "pico", "nano", "xxs", "xxt", "xs", "xt", "tiny", "small"]
_WEIGHED = 6  # to build hundreds of members takes long even without their weights


def _smallest(names, build):
    def by_name(name):
        ranks = [rank for rank, word in enumerate(_SMALL_WORDS) if word in name]
        numbers = [*map(int, re.findall(r"\d+", name))]
        return min(ranks, default=len(_SMALL_WORDS)), numbers[:1], len(name), name

    def size(name):
        try:
            return parameter_count(partial(build, name))
        except (NotImplementedError, RuntimeError):  # it reads values as it is built
            return MOST_PARAMETERS

    return min(sorted(names, key=by_name)[:_WEIGHED], key=size)


def _shortened(model):
    """After a stage's second block it drops the repeats, which would show nothing new."""
    for stage in [*model.modules()]:
        if isinstance(stage, torch.nn.Sequential | torch.nn.ModuleList):
            forms = [*map(_form, stage)]
            for at in reversed(range(2, len(forms))):
                if forms[at] and forms[at] in forms[:at]:
                    del stage[at]
    return model


def _form(block):
    """None for a single layer."""
    if block is None or not [*block.children()]:
        return None
    return [*map(type, block.modules())], [weight.shape for weight in block.parameters()]


def _each_form(name, build, draw, *settings):
    yield lambda: Subject(name, _shortened(build()), draw, *settings)
    yield lambda: Subject(name, build(), draw, *settings)


def _random(*shape):
    return lambda: ((torch.randn(shape),), {})


def timm_families():
    return timm.list_modules()


def timm_attempts(family):
    name = _smallest(timm.list_models(module=family), timm.create_model)
    usual = getattr(timm.get_pretrained_cfg(name), "input_size", (3, 224, 224))[-1]

    for side in (64, 128, usual):
        for options in {"img_size": side}, {}:
            build = partial(timm.create_model, name, num_classes=10, **options)
            yield from _each_form(name, build, _random(4 if side < 128 else 2, 3, side, side))


def _members(task):
    """By family. Classifiers lie directly in `torchvision.models`."""
    members = defaultdict(list)
    for name in models.list_models():
        *folder, family = models.get_model_builder(name).__module__.split(".")[2:]
        if (folder or ["classification"]) == [task]:
            members[family].append(name)
    return members


def torchvision_families(task):
    return [*_members(task)]


def _build(task, name, **options):
    if task in ("segmentation", "detection"):
        options["weights_backbone"] = None
    return models.get_model(name, num_classes=5, **options)


def torchvision_attempts(task, family):
    name = _smallest(_members(task)[family], partial(_build, task))
    build = partial(_build, task, name)
    if task == "detection":
        for sizes in {"min_size": 96, "max_size": 128}, {}:
            detector = partial(_detector, build, **sizes)
            yield from _each_form(name, detector, _scenes, torch.nn.Module.train)
    elif task == "video":
        for shape in (2, 3, 4, 32, 32), (1, 3, 16, 224, 224):
            yield from _each_form(name, build, _random(*shape))
    else:
        for options in {}, {"image_size": 64}:
            yield from _each_form(name, partial(build, **options), _random(4, 3, 64, 64))
        yield from _each_form(name, build, _random(2, 3, 224, 224))


# Few boxes, and quotas that take them all, so that the losses do not depend on a random choice.
_DETECTION = {
    "rpn_batch_size_per_image": 10**6,
    "box_batch_size_per_image": 10**6,
    **{f"rpn_{at}_nms_top_n_{mode}": 8 for at in ("pre", "post") for mode in ("train", "test")},
    **dict.fromkeys(("score_thresh", "box_score_thresh", "rpn_score_thresh"), 0.0),
    **dict.fromkeys(("detections_per_img", "box_detections_per_img", "topk_candidates"), 3),
}


def _detector(build, **sizes):
    model = build(**sizes, **_DETECTION)
    if model.transform.fixed_size:  # as in SSD, whose last layers then have too few pixels
        model.transform.fixed_size = 64, 64
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d) and layer.kernel_size == (3, 3):
                layer.padding = layer.dilation
    return model


def _scenes():
    def target():
        corners = torch.rand(2, 2) * 40
        boxes = torch.cat([corners, corners + 20 + torch.rand(2, 2) * 30], 1)
        points = corners[:, None] + torch.rand(2, 17, 2) * 20
        return {
            "boxes": boxes,
            "labels": torch.randint(1, 5, (2,)),
            "masks": torch.randint(2, (2, 96, 96), dtype=torch.uint8),
            "keypoints": torch.cat([points, torch.ones(2, 17, 1)], 2),
        }

    return ([*torch.rand(2, 3, 96, 96)], [target(), target()]), {}

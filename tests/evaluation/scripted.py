"""Evaluations of outputs that a test has chosen."""

import numpy as np

from wingrad.recipes.evaluating import Examples, judge


class Scripted:
    """A predictor that looks its answers up."""

    def __init__(self, answers, takes="texts", gives="classes"):
        self.answers, self.takes, self.gives = answers, takes, gives

    def stream(self, inputs):
        return map(self.answers.__getitem__, inputs)


def judged(targets, outputs, classes=None, inputs=None, **kind):
    inputs = inputs or [f"sample {index}" for index in range(len(targets))]
    classes = classes or [f"c{label}" for label in range(len(outputs[0]))]
    predictor = Scripted(dict(zip(inputs, outputs, strict=True)), **kind)
    return judge(predictor, Examples(inputs, targets, classes))


def judged_labels(targets, predicted, classes, **options):
    return judged(targets, np.eye(len(classes))[predicted], classes, **options)

"""Backends that are wrong, with a control that is right and one that is wrong too."""

from wingrad.check.adapters.own import Eager


class Alone:
    control = Eager

    def __init__(self, model):
        self.prepared = Eager.prepare(model)

    @classmethod
    def prepare(cls, model):
        return cls(model)

    def run(self, inputs):
        return [y[None] for y in self.prepared.run(inputs)]


class Shared(Alone):
    control = Alone

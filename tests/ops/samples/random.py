"""PyTorch draws other numbers, so `test_random.py` checks the distributions."""

from ops.samples import Sample, normal, uniform

DRAWS = {
    "rand": lambda m, x: m.rand_like(x),
    "randn": lambda m, x: m.randn_like(x),
    "randint": lambda m, x: m.randint(-3, 9, x.shape),
    "randperm": lambda m, x: m.randperm(x.shape[0]),
    "normal": lambda m, x: m.normal(x, x),
    "bernoulli": lambda m, x: (m.bernoulli(x), x.bernoulli_(0.3)),
    "multinomial": lambda m, x: (x.multinomial(2), x.multinomial(9, replacement=True)),
    "poisson": lambda m, x: m.poisson(x * 9),
    "fill": lambda m, x: (x.clone().uniform_(-1, 2), x.normal_(1, 2)),
}

SAMPLES = [
    *(
        Sample(name, draw, uniform(0.1, 0.9, 3, 5), oracle=False, order=0)
        for name, draw in DRAWS.items()
    ),
    Sample("noise", lambda m, x: x * m.randn_like(x), normal(3, 5), oracle=False),
]

"""PyTorch's own samples for each layer that Wingrad has, forward and backward, in both modes."""

import copy
import warnings

import numpy as np
import pytest

import wingrad as wg

torch = pytest.importorskip("torch")

from conformance.comparison import (  # noqa: E402
    compare_forms,
    compare_gradients,
    compare_values,
    cotangents_for,
    gradients,
    require,
)
from conformance.conversion import copied, mapped, tensors_in, to_wingrad  # noqa: E402
from conformance.tally import Tally  # noqa: E402
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence  # noqa: E402
from torch.testing._internal.common_modules import module_db  # noqa: E402

pytestmark = pytest.mark.slow

ENTRIES = [entry for entry in module_db if hasattr(wg.nn, entry.module_cls.__name__)]
# What steers PyTorch's shortcuts, or only its `repr`.
UNSHARED = {"activation_relu_or_gelu", "use_nested_tensor", "name"}


def twin_of(value):
    """A constructor's argument, which may be a layer or an activation."""
    if isinstance(value, torch.nn.TransformerEncoderLayer):
        attention, width = value.self_attn, value.linear1.out_features
        return wg.nn.TransformerEncoderLayer(
            *(attention.embed_dim, attention.num_heads, width, value.dropout.p),
            *(twin_of(value.activation), value.norm1.eps, attention.batch_first, value.norm_first),
            bias=value.linear1.bias is not None,
        )
    if callable(value) and hasattr(wg.nn.functional, getattr(value, "__name__", "")):
        return getattr(wg.nn.functional, value.__name__)
    return to_wingrad(value)


def run(framework, layer, inputs):
    """A packed sequence comes as its padded form and its lengths, and goes out padded."""
    (first, *others), options, lengths = inputs
    if lengths is None:
        return layer(first, *others, **options)
    rnn = framework.nn.utils.rnn
    packed = rnn.pack_padded_sequence(first, lengths, enforce_sorted=False)
    output, state = layer(packed, *others, **options)
    return rnn.pad_packed_sequence(output)[0], state


def inputs_of(sample):
    args, options, lengths = sample.forward_input.args, sample.forward_input.kwargs, None
    if not args:
        options = dict(options)
        args = (options.pop(next(iter(options))),)
    if isinstance(args[0], PackedSequence):
        padded, lengths = pad_packed_sequence(args[0])
        args = padded, *args[1:]
    return copied((args, options, lengths))


def compare_settings(ours, theirs):
    for name, value in vars(theirs).items():
        if (
            name[0] != "_"
            and name not in UNSHARED
            and isinstance(value, int | float | str | tuple | None)
        ):
            found = getattr(ours, name, "absent")
            require(found == value, f"the attribute {name} is {found!r}, not {value!r}")
    for base in type(theirs).__mro__:
        if base.__name__ in wg.nn.__all__:
            require(isinstance(ours, getattr(wg.nn, base.__name__)), f"it is no {base.__name__}")


def check(entry, sample, dtype, training, tally):
    settings = sample.constructor_input.args, sample.constructor_input.kwargs
    theirs = entry.module_cls(*settings[0], **settings[1]).to(dtype).train(training)
    for layer in theirs.modules():  # so that the Transformer's training can be compared
        if layer is not theirs and isinstance(layer, torch.nn.Dropout):
            layer.p = 0.0
        elif isinstance(layer, torch.nn.MultiheadAttention):
            layer.dropout = 0.0
    before, given = copy.deepcopy(theirs), inputs_of(sample)
    random_state, their_inputs = torch.get_rng_state(), copied(given)
    expected = run(torch, theirs, their_inputs)
    is_random = not torch.equal(random_state, torch.get_rng_state())
    cotangents = cotangents_for(expected)
    wanted = gradients(expected, (their_inputs, list(theirs.parameters())), cotangents)

    with tally.sample(lambda: f"{sample.desc} {before}, {dtype}, training={training}"):
        args, options = mapped(twin_of, settings)
        ours = getattr(wg.nn, entry.module_cls.__name__)(*args, **options)
        ours.to(to_wingrad(dtype)).train(training)
        for name, layer in before.named_modules():
            for rate in ("p", "dropout"):
                if isinstance(vars(layer).get(rate), float) and vars(layer)[rate] == 0:
                    setattr(ours.get_submodule(name), rate, 0.0)
        state = theirs.state_dict() if "Lazy" in entry.name else before.state_dict()
        ours.load_state_dict(to_wingrad(dict(state)))
        compare_settings(ours, theirs)
        our_inputs = to_wingrad(given)
        result = run(wg, ours, our_inputs)
        compare_forms(result, expected)
        if is_random:
            finite = (np.isfinite(x.detach().numpy()).all() for x in tensors_in(result))
            require(all(finite), "a random value is not finite")
            return
        compare_values(result, expected)
        found = gradients(result, (our_inputs, list(ours.parameters())), cotangents)
        compare_forms(found, wanted, "gradient")
        compare_gradients(found, wanted)
        require(list(ours.state_dict()) == list(theirs.state_dict()), "the state's keys differ")
        compare_values(*(list(each.state_dict().values()) for each in (ours, theirs)), "state")


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.name)
def test_module(entry, record_property):
    tally = Tally()
    for dtype in (torch.float32, torch.float64):
        for training in (True, False):
            torch.manual_seed(0)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                options = {"requires_grad": True, "training": training}
                for sample in entry.module_inputs_func(entry, device="cpu", dtype=dtype, **options):
                    if sample.forward_input is not None:
                        check(entry, sample, dtype, training, tally)
    tally.conclude(record_property)

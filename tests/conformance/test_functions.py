"""PyTorch's own samples for each function that Wingrad has, forward and backward."""

import inspect
import warnings
from typing import Any, NamedTuple

import numpy as np
import pytest

import wingrad as wg
from wingrad.core.complexes import FORMS

torch = pytest.importorskip("torch")

from conformance import allowances  # noqa: E402
from conformance.comparison import (  # noqa: E402
    DisagreementError,
    compare_forms,
    compare_gradients,
    compare_values,
    cotangents_for,
    gradients,
    require,
)
from conformance.conversion import (  # noqa: E402
    InexpressibleError,
    copied,
    is_test_function,
    mapped,
    rebound,
    resolve,
    tensors_in,
    to_wingrad,
)
from conformance.tally import Tally  # noqa: E402
from torch.testing._internal.common_methods_invocations import op_db  # noqa: E402
from torch.testing._internal.common_modules import module_db  # noqa: E402

pytestmark = pytest.mark.slow

DTYPES = [torch.float32, torch.float64, torch.int64, torch.bool]
TAKE_COMPLEX = ("fft.fft", "fft.hfft", "fft.ifft", "fft.irfft", "imag", "real", "view_as_real")


class Variant(NamedTuple):
    """One way to call an entry, in both frameworks."""

    name: str
    ours: Any
    theirs: Any
    gradients: bool = True


def method(name):
    return lambda self, *args, **kwargs: getattr(self, name)(*args, **kwargs)


def in_place(name):
    def call(self, *args, **kwargs):
        target = self.clone()
        require(getattr(target, name)(*args, **kwargs) is target, "the result is another tensor")
        return target

    return call


def has_method(name):
    return hasattr(torch.Tensor, name) and hasattr(wg.Tensor, name)


def variants_of(entry):
    name, found = entry.name, []
    function = resolve(wg, name)
    if is_test_function(entry.op):  # an adapter, which may call a method or read a property
        if callable(function) or has_method(name) or has_method(f"{name}_"):
            found.append(Variant("function", rebound(entry.op, wg), rebound(entry.op, torch)))
        if name.startswith("nn.") or name in ("normal", "where", "polygamma"):
            return found
    elif callable(function) and not name.startswith("__"):
        found.append(Variant("function", function, entry.op))
    if inspect.isroutine(entry.method_variant) and has_method(name):
        found.append(Variant("method", method(name), method(name), gradients=not found))
    if entry.inplace_variant and has_method(f"{name}_"):
        found.append(Variant("in place", in_place(f"{name}_"), in_place(f"{name}_")))
    return found


def dtypes_of(entry):
    takes_complex = entry.name in FORMS or entry.name.startswith(TAKE_COMPLEX)
    dtypes = [*DTYPES, torch.complex64] if takes_complex else DTYPES
    return [dtype for dtype in dtypes if entry.supports_dtype(dtype, "cpu")]


# `Tensor.bfloat16` exists only to raise.
ENTRIES = [e for e in op_db if e.name != "bfloat16" and variants_of(e) and dtypes_of(e)]


def run(function, entry, sample, arguments):
    """The result, and the part of it that does not depend on an arbitrary choice."""
    args, kwargs = arguments
    if prepare := allowances.PREPARATIONS.get(entry.full_name):
        args = prepare(*args, **kwargs)
    result = function(*args, **kwargs)
    if invariant := allowances.INVARIANTS.get(entry.name):
        return result, invariant(result, *args, **kwargs)
    return result, sample.output_process_fn_grad(result)


def check_random(entry, result, args):
    for part in tensors_in(result):
        values = part.detach().numpy()
        within = allowances.RANGES.get(entry.name, lambda *_: True)(values, *args)
        require(np.all(within & np.isfinite(values)), "a random value is out of range")


def check(entry, variant, sample, tally):
    if variant.name == "in place" and sample.broadcasts_input:
        return  # PyTorch refuses it too, but for `addbmm_`, which resizes its tensor
    given = (sample.input, *sample.args), sample.kwargs
    given = copied(given, gradients=variant.gradients and entry.supports_autograd)
    state = torch.get_rng_state()
    difference = allowances.DIFFERENCES.get(entry.name)
    if difference and difference.applies(*given[0], **given[1]):
        with tally.sample(lambda: variant.name):
            raise InexpressibleError(difference.reason)
        return
    try:
        theirs = copied(given)
        expected, invariant = run(variant.theirs, entry, sample, theirs)
    except (RuntimeError, TypeError, AttributeError):
        if variant.name == "function":
            raise
        return  # as when a result does not fit in place, or the input is a list
    is_random = not torch.equal(state, torch.get_rng_state())
    cotangents = cotangents_for(invariant)
    try:
        wanted = gradients(invariant, theirs, cotangents)
    except RuntimeError:  # PyTorch has no gradient for this sample
        wanted = None

    with tally.sample(lambda: f"{variant.name} of {mapped(described, given)}"):
        ours = to_wingrad(given)
        to_wingrad([part.dtype for part in tensors_in(expected)])
        result, got = run(variant.ours, entry, sample, ours)
        compare_forms(result, expected)
        if is_random or entry.name in allowances.UNINITIALISED:
            check_random(entry, result, given[0])
            return
        found = wanted and gradients(got, ours, cotangents)
        compare_forms(found, wanted, "gradient")
        try:
            compare_values(got, invariant)
            compare_gradients(found, wanted)
        except DisagreementError:
            # PyTorch's float32 has errors of its own, so its float64 has the last word.
            theirs = copied(given, widen=True)
            _, invariant = run(variant.theirs, entry, sample, theirs)
            compare_values(got, invariant)
            compare_gradients(found, wanted and gradients(invariant, theirs, cotangents))


def described(value):
    if not isinstance(value, torch.Tensor):
        return value
    shown = value.tolist() if value.numel() == 1 else list(value.shape)
    return f"{str(value.dtype).removeprefix('torch.')} {shown}"


@pytest.mark.parametrize("entry", ENTRIES, ids=lambda entry: entry.full_name)
def test_function(entry, record_property):
    tally, variants = Tally(), variants_of(entry)
    for dtype in dtypes_of(entry):
        torch.manual_seed(0)
        np.random.seed(0)
        differentiable = entry.supports_autograd and dtype in entry.supported_backward_dtypes("cpu")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)
            for sample in entry.sample_inputs_func(entry, "cpu", dtype, differentiable):
                for variant in variants:
                    check(entry, variant, sample, tally)
    tally.conclude(record_property)


def test_most_entries_exist():
    modules = [entry for entry in module_db if hasattr(wg.nn, entry.module_cls.__name__)]
    assert len(ENTRIES) + len(modules) >= 520

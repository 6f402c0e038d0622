"""What PyTorch calls on a subclass is called here too, or defining it raises."""

import copy
import inspect
import random
import re

import pytest
import torch

import wingrad as wg
from wingrad import nn, optim
from wingrad.data import DataLoader, TensorDataset


def on_both(observe):
    ours, theirs = observe(wg), observe(torch)
    assert ours == theirs
    return ours


def values(model):
    state = model.state_dict().items()
    return {key: value.tolist() if hasattr(value, "tolist") else value for key, value in state}


def spy_tree(library, log):
    class Spy(library.nn.Module):
        _version = 3

        def __init__(self, **children):
            super().__init__()
            self.weight = library.nn.Parameter(library.ones(2))
            self.register_buffer("count", library.zeros(()))
            self.register_buffer("scratch", library.zeros(()), persistent=False)
            for name, child in children.items():
                self.add_module(name, child)

        def _save_to_state_dict(self, destination, prefix, keep_vars):
            log.append(("save", list(destination), prefix, keep_vars))
            super()._save_to_state_dict(destination, prefix, keep_vars)

        def _load_from_state_dict(self, state, prefix, metadata, strict, *lists):
            log.append(("load", list(state), prefix, dict(metadata), strict, copy.deepcopy(lists)))
            super()._load_from_state_dict(state, prefix, metadata, strict, *lists)

        def get_extra_state(self):
            return {"tag": 1}

        def set_extra_state(self, state):
            log.append(("set", state))

        def _apply(self, fn, recurse=True):
            log.append(("apply", list(self._modules), str(fn(library.ones(1)).dtype)[-7:]))
            return super()._apply(fn, recurse)

    shared = Spy()
    return Spy(a=Spy(inner=shared), ab=library.nn.BatchNorm1d(1), again=shared)


@pytest.mark.parametrize("keeps_metadata", [True, False])
def test_saving_and_loading_call_what_pytorch_calls_in_its_order(keeps_metadata):
    def observe(library):
        model = spy_tree(library, log := [])
        state = model.state_dict()
        metadata = dict(state._metadata)
        state = state if keeps_metadata else dict(state)
        del state["a.weight"], state["a.inner._extra_state"], state["ab.num_batches_tracked"]
        for key in ("ab._extra_state", "a.scratch", "a.inner.weight.x", "absent.weight", "again"):
            state[key] = library.ones(1)
        return list(state), metadata, tuple(model.load_state_dict(state, strict=False)), log

    on_both(observe)


def test_every_move_and_cast_goes_through_apply():
    def observe(library):
        model = spy_tree(library, log := [])
        model.double().half().float().cpu().to(library.float64)
        return log

    assert len(on_both(observe)) == 20


def test_apply_can_take_a_plain_tensor_along():
    class Scaled(nn.Module):
        scale = wg.ones(1)

        def _apply(self, fn):
            self.scale = fn(self.scale)
            return super()._apply(fn)

    assert nn.Sequential(Scaled()).double()[0].scale.dtype is wg.float64


def test_an_override_may_drop_and_rename_keys_of_its_own_copy():
    class Frozen(nn.Module):
        def __init__(self):
            super().__init__()
            for name in ("scale", "bias", "running_mean", "running_var"):
                self.register_buffer(name, wg.zeros(1))

        def _load_from_state_dict(self, state_dict, prefix, *arguments):
            del state_dict[prefix + "num_batches_tracked"]
            state_dict[prefix + "scale"] = state_dict.pop(prefix + "weight")
            super()._load_from_state_dict(state_dict, prefix, *arguments)

    model, state = nn.Sequential(Frozen()), nn.Sequential(nn.BatchNorm2d(1)).state_dict()
    model.load_state_dict(state)
    assert model[0].scale.item() == 1
    assert "0.num_batches_tracked" in state


class Versioned(nn.Module):
    """Rebuilds a layer for the weights of its first version, and refuses those of none."""

    _version = 2

    def __init__(self, width=2):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(1, width))

    def _load_from_state_dict(self, state, prefix, metadata, strict, missing, unexpected, errors):
        if "version" not in metadata:
            errors.append("these weights have no version")
        elif metadata["version"] == 1:
            self.layers[0], self._version = nn.Linear(1, 3), 1
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)


def test_a_modules_version_survives_a_file(tmp_path):
    old, model = nn.Sequential(Versioned(3)), nn.Sequential(Versioned())
    old[0]._version = 1
    wg.save({"model": old.state_dict()}, tmp_path / "old")
    state = wg.load(tmp_path / "old")["model"]
    with pytest.raises(wg.ArgumentError, match="these weights have no version"):
        model.load_state_dict(dict(state), strict=False)
    model.load_state_dict(state)
    assert values(model) == values(old)


class Counting(nn.Linear):
    """Extra state of three kinds, which its setter changes in place."""

    def __init__(self):
        super().__init__(1, 1)
        self.seen, self.draws, self.total = {}, random.Random(0), wg.zeros(())

    def get_extra_state(self):
        return {"seen": self.seen, "draws": self.draws.getstate(), "total": self.total}

    def set_extra_state(self, state):
        self.seen.update(state["seen"])
        self.draws.setstate(state["draws"])
        self.total.copy_(state["total"])

    def count(self, word):
        self.seen[word] = self.draws.random()
        self.total += 1

    def summary(self):
        return dict(self.seen), self.draws.getstate(), self.total.item(), self.weight.item()


def test_extra_state_is_a_snapshot_and_survives_a_file(tmp_path):
    model, fresh = Counting(), Counting()
    model.count("cat")
    state, expected = model.state_dict(), model.summary()
    model.count("dog")
    wg.save(state, tmp_path / "model")
    fresh.load_state_dict(wg.load(tmp_path / "model"))
    assert fresh.summary() == expected


def test_extra_state_survives_a_trainers_checkpoint(tmp_path):
    def fit(model, epochs, **options):
        batches = DataLoader(TensorDataset(wg.ones(4, 1), wg.ones(4, 1)), batch_size=2)
        trainer = wg.Trainer(model, optim.SGD(model.parameters()), nn.MSELoss())
        trainer.fit(batches, epochs=epochs, checkpoint=tmp_path / "run", **options)

    model, fresh = Counting(), Counting()
    model.count("cat")
    fit(model, 1)
    fit(fresh, 2, resume=True)
    assert fresh.summary()[:3] == model.summary()[:3]


@pytest.mark.parametrize("failure", ["a key", "a shape", "an override"])
def test_a_failed_load_undoes_what_overrides_have_done(failure):
    source = nn.Sequential(Versioned(3), Counting(), Counting())
    source[0]._version = 1
    source[1].count("cat")
    state = source.state_dict()
    key, value = {
        "a key": ("stray", wg.ones(1)),
        "a shape": ("2.bias", wg.ones(5)),
        "an override": ("2._extra_state", {}),
    }[failure]
    state[key] = value
    model = nn.Sequential(Versioned(), Counting(), Counting())
    layer, before = model[0].layers[0], (values(model[0]), model[1].summary())
    with pytest.raises(KeyError if failure == "an override" else wg.ArgumentError):
        model.load_state_dict(state)
    assert (model[0].layers[0], model[0]._version) == (layer, 2)
    assert (values(model[0]), model[1].summary()) == before


def test_a_module_may_have_no_extra_state_until_it_is_loaded():
    class Late(nn.Module):
        def get_extra_state(self):
            return self.words

        def set_extra_state(self, state):
            self.words = state

    model = Late()
    with pytest.raises(wg.ArgumentError, match="stray"):
        model.load_state_dict({"_extra_state": ["cat"], "stray": 1})
    assert not hasattr(model, "words")
    model.load_state_dict({"_extra_state": ["cat"]})
    assert model.words == ["cat"]


def logging_subclass(base, names, log):
    def logged(name):
        def method(self, *args, **kwargs):
            log.add(name)
            return getattr(base, name)(self, *args, **kwargs)

        return method

    return type("Logging", (base,), {name: logged(name) for name in names})


@pytest.mark.parametrize(
    ("layer", "arguments", "names"),
    [
        ("Linear", (4, 4), {"_call_impl", "_named_members", "_get_name", "__setstate__"}),
        ("Conv1d", (3, 3, 1), {"_conv_forward", "reset_parameters"}),
        ("BatchNorm1d", (3,), {"_check_input_dim", "reset_running_stats"}),
        ("Embedding", (3, 3), {"_fill_padding_idx_with_zero"}),
        ("TransformerEncoderLayer", (4, 2, 4), {"_sa_block", "_ff_block"}),
    ],
)
def test_the_steps_of_a_layer_can_be_overridden(layer, arguments, names):
    def observe(library):
        module = logging_subclass(getattr(library.nn, layer), names, log := set())(*arguments)
        x = library.ones(2, 3, 4)
        module(x.long() if layer == "Embedding" else x)
        repr(module), list(module.parameters()), copy.deepcopy(module)
        return log

    assert on_both(observe) == names


def test_a_trace_follows_what_an_overridden_step_reads():
    class Damped(nn.TransformerEncoderLayer):
        def _ff_block(self, x):
            return super()._ff_block(x) * self.gain

    layer, x = Damped(4, 2, 4).eval(), wg.randn(3, 2, 4)
    traced = wg.function(layer)
    for layer.gain in (1.0, 0.0):
        assert wg.allclose(traced(x), layer(x), atol=1e-5)


# These serve PyTorch's own machinery: compiling, CUDA graphs, warnings and `step(epoch)`.
INTERNAL = {
    *("_accelerator_graph_capture_health_check", "_maybe_warn_non_full_backward_hook"),
    *("_optimizer_step_code", "_patch_step_function", "profile_hook_step"),
    *("_register_load_state_dict_pre_hook", "_get_closed_form_lr", "__mul__", "forward"),
}


@pytest.mark.parametrize("path", ["nn", "optim", "optim.lr_scheduler"])
def test_no_method_that_pytorch_calls_on_self_is_ignored(path):
    ours, theirs = wg, torch
    for name in path.split("."):
        ours, theirs = getattr(ours, name), getattr(theirs, name)
    called = {}
    for name in ours.__all__:
        kind, twin = getattr(ours, name), getattr(theirs, name, None)
        if not isinstance(twin, type) or issubclass(twin, torch.Tensor):
            continue
        for base in twin.__mro__:
            if base.__module__.startswith("torch") and base not in called:
                called[base] = set(re.findall(r"self\.(\w+)\(", inspect.getsource(base)))
            for method in called.get(base, set()) - INTERNAL:
                if callable(getattr(twin, method, None)) and not hasattr(kind, method):
                    with pytest.raises(wg.ArgumentError, match=f"Mine defines {method}"):
                        type("Mine", (kind,), {method: lambda self: None})
    assert called


def test_a_mixin_and_a_tensor_subclass_are_refused_too():
    mixin = type("Mixin", (), {"permute_hidden": lambda self, hx, permutation: hx})
    with pytest.raises(wg.ArgumentError, match="permute_hidden"):
        type("Mine", (mixin, nn.LSTM), {})
    with pytest.raises(wg.ArgumentError, match="__torch_function__"):
        type("Mine", (nn.Parameter,), {"__torch_function__": classmethod(print)})


def test_vjp_is_another_name_for_backward():
    def observe(library):
        class Doubled(library.autograd.Function):
            forward = staticmethod(lambda ctx, x: x * 1)
            vjp = staticmethod(lambda ctx, grad: grad * 2)

        class Ambiguous(Doubled):
            backward = staticmethod(lambda ctx, grad: grad)

        x = library.ones((), requires_grad=True)
        Doubled.apply(x).backward()
        with pytest.raises(RuntimeError, match="vjp"):
            Ambiguous.apply(x).backward()
        return x.grad.item()

    assert on_both(observe) == 2

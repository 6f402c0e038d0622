"""Runs a library's installed source a second time, with `torch` bound to Wingrad."""

import builtins
from fnmatch import fnmatchcase
from importlib import import_module
from importlib.util import find_spec, resolve_name
from types import ModuleType, SimpleNamespace

REBOUND = """timm.layers timm.layers.* timm.models.* torchvision.models.* torchvision.ops.misc
    torchvision.ops.stochastic_depth"""
# Registries and tables of weights, and packages that only gather their files' names.
ON_PYTORCH = """timm.models._builder timm.models._helpers timm.models._hub timm.models._pretrained
    timm.models._registry timm.models._features_fx torchvision.models._api torchvision.models._meta
    torchvision.models.segmentation torchvision.models.video"""

# The registries hold PyTorch's models under these names already.
UNREGISTERED = {
    "timm.models._registry.register_model": lambda builder: builder,
    "timm.models._registry.register_model_deprecations": lambda *_: None,
    "torchvision.models._api.register_model": lambda *_, **__: lambda builder: builder,
}

_modules = {}


def is_rebound(name):
    is_chosen = any(fnmatchcase(name, pattern) for pattern in REBOUND.split())
    return is_chosen and name not in ON_PYTORCH.split()


def rebound(name):
    """The module `name`, whose every import of PyTorch has given Wingrad."""
    if name not in _modules:
        spec = find_spec(name)
        module = _modules[name] = ModuleType(name)
        module.__package__, module.__file__ = spec.parent, spec.origin
        module.__builtins__ = vars(builtins) | {"__import__": _import}
        try:
            exec(spec.loader.get_code(name), vars(module))
        except BaseException:
            del _modules[name]
            raise
    return _modules[name]


def _import(name, globals=None, locals=None, fromlist=(), level=0):
    name = resolve_name("." * level + name, globals["__package__"]) if level else name
    if name.partition(".")[0] == "torch":
        return __import__(name.replace("torch", "wingrad", 1), fromlist=fromlist or ())
    if not fromlist or name.partition(".")[0] not in ("timm", "torchvision"):
        return __import__(name, fromlist=fromlist or ())
    if is_rebound(name) and "*" in fromlist:
        return rebound(name)
    return SimpleNamespace(**{member: _member(name, member) for member in fromlist})


def _member(module, name):
    if (path := f"{module}.{name}") in UNREGISTERED:
        return UNREGISTERED[path]
    if not hasattr(import_module(module), name):
        raise ImportError(f"{module} has no {name}")
    found = getattr(import_module(module), name)
    if isinstance(found, ModuleType) and is_rebound(found.__name__):
        return rebound(found.__name__)
    home = module if is_rebound(module) else getattr(found, "__module__", "")
    return getattr(rebound(home), name) if is_rebound(home) else found

"""The strategies. They differ only in whether their ranks may be on several machines."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, Literal, TypeVar
from weakref import WeakValueDictionary

from wingrad.core.dtype import bool_, float64
from wingrad.core.mode import no_grad
from wingrad.core.tensor import Tensor
from wingrad.data.columns import rows
from wingrad.distribute import mirroring
from wingrad.distribute.gradients import Gradients
from wingrad.distribute.group import Group, world
from wingrad.distribute.sharding import Shard, shards
from wingrad.errors import ArgumentError, DistributedError, ShapeError
from wingrad.nn import Module
from wingrad.nn.functional import averaging
from wingrad.nn.layers.batch_norm import _BatchNorm
from wingrad.ops.collectives import all_reduce
from wingrad.ops.creation import tensor
from wingrad.ops.joining import stack

_T = TypeVar("_T")
_Model = TypeVar("_Model", bound=Module)

Number = Tensor | float


class Strategy:
    """Each rank holds the whole model and takes a share of each batch.

    All ranks must call each method, in the same order. `Strategy()` itself is always one replica.

    ```python
    strategy = wg.distribute.Strategy()  # or MirroredStrategy(), with no other change
    model = strategy.replicate(nn.Linear(4, 1))
    optimizer = optim.SGD(model.parameters(), lr=0.1)

    for inputs, targets in strategy.shard([(wg.randn(8, 4), wg.randn(8, 1))]):
        optimizer.zero_grad()
        loss = strategy.backward(F.mse_loss(model(inputs), targets))
        optimizer.step()
    if strategy.is_chief:
        print(loss.item())  # of the global batch
    ```
    """

    def __init__(self) -> None:
        self._group, self._sync_batch_norm = Group(), False
        self._gradients = Gradients(self._group)
        self._weights: WeakValueDictionary[str, Tensor] = WeakValueDictionary()
        self._models, self._has_sharded = 0, False

    @property
    def rank(self) -> int:
        """This process's number among the replicas, from 0."""
        return self._group.rank

    @property
    def num_replicas_in_sync(self) -> int:
        """How many ranks share each global batch."""
        return self._group.size

    @property
    def is_chief(self) -> bool:
        """Whether this is rank 0, which alone should log and save."""
        return self.rank == 0

    def replicate(self, model: _Model) -> _Model:
        """Refuse ranks whose models differ, and give all of them the weights of rank 0."""
        if not hasattr(model, "named_parameters"):
            raise ArgumentError(f"replicate takes a module, not {type(model).__name__}")
        if self._group.size == 1:
            return model
        mirroring.require_alike(model, self._group)
        weights = dict(model.named_parameters())
        mirroring.copy_from_chief(weights | dict(model.named_buffers()), self._group)
        self._gradients.include(list(weights.values()))
        self._models += 1
        self._weights.update({f"{name} of model {self._models}": w for name, w in weights.items()})
        for layer in model.modules():
            if isinstance(layer, _BatchNorm):
                layer._replicas, layer._is_synchronized = self._group, self._sync_batch_norm
        return model

    def share_buffers(self, model: Module) -> None:
        """Give all ranks the buffers of rank 0, such as a batch norm's running statistics."""
        if self._group.size > 1:
            mirroring.copy_from_chief(dict(model.named_buffers()), self._group)

    def shard(self, batches: Iterable[Any]) -> Iterator[Any]:
        """This rank's part of each global batch. It is empty if there are too few samples."""
        if self._group.size == 1:
            yield from batches
            return
        self._has_sharded = True
        with closing(self._shards(batches)) as parts:
            for samples, batch in parts:
                with averaging.noting_reductions():
                    yield batch if samples else rows(batch, slice(0))

    def _shards(
        self, batches: Iterable[Any], start: int = 0, alike: bool = False
    ) -> Generator[Shard, None, None]:
        group = self._group
        with closing(shards(batches, group, start, alike)) as parts:
            for samples, batch in parts:
                with mirroring.at_batch(samples, group):
                    yield samples, batch
        mirroring.require_equal(dict(self._weights), group)

    def backward(
        self,
        loss: Tensor,
        weight: Number | None = None,
        *,
        reduction: Literal["mean", "sum"] = "mean",
    ) -> Tensor:
        """In place of `loss.backward()`. Returns the global batch's loss, whose gradient it takes.

        A built-in loss needs no more. Any other is taken for a mean over this rank's samples, or:
        weight: what this rank's mean is over, such as the counted tokens.
        reduction: "sum" if `loss` is a sum over this rank's samples.
        """
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise ShapeError("strategy.backward takes a loss of one number, in a tensor")
        if self._has_sharded and not self._group.batches and weight is None and reduction == "mean":
            raise ArgumentError(
                "outside the loop over strategy.shard(), a batch's samples are unknown; call "
                "strategy.backward(loss, weight=len(inputs))"
            )
        if self._group.batches and weight is None and reduction == "mean":
            return self._backward(loss, self._share_of(loss), "sum")
        if reduction not in ("mean", "sum"):
            raise ArgumentError(f'reduction must be "mean" or "sum", not {reduction!r}')
        return self._backward(loss, weight if reduction == "mean" else None, reduction)

    def _backward(self, loss: Tensor, weight: Number | None, reduction: str) -> Tensor:
        whole, share = self._reduce(loss, weight, reduction)
        if share is None:
            loss.backward()
        else:
            self._gradients.backward(loss, share.reshape(loss.shape))
        return whole

    @no_grad()
    def _share_of(self, loss: Tensor) -> Tensor:
        """In the global loss: by its divisor, or whole for a sum, if all ranks' are built in."""
        found = averaging.reduction_of(loss)
        samples = self._group.samples.to(loss.device).double()
        active = samples.clamp(max=1)
        over = None if found is None else found.divisor
        is_mean, is_sum = over is not None, found is not None and over is None
        divisor = active * _as_tensor(0 if over is None else over).to(loss.device)
        own = stack([samples, divisor, active * (not is_mean), active * (not is_sum)])
        all_samples, all_divisors, no_means, no_sums = all_reduce(own, self._group, "the divisors")
        by_divisor = (divisor / all_divisors).where(divisor != 0, 0)
        return active.where(no_sums == 0, by_divisor.where(no_means == 0, samples / all_samples))

    def mean(self, value: Number, weight: Number | None = None) -> Tensor:
        """The global batch's mean, from each rank's mean over its samples or over `weight`."""
        return self._reduce(_as_tensor(value), weight, "mean")[0]

    def sum(self, value: Number) -> Tensor:
        """The sum over the ranks, by element."""
        value = _as_tensor(value).detach()
        value = value.long() if value.dtype == bool_ else value
        if self._group.size == 1:
            return value
        return all_reduce(value.double(), self._group, "strategy.sum").to(value.dtype)

    def gather(self, value: _T) -> list[_T]:
        """Each rank's `value`, which may be any that can be pickled."""
        return self._group.gather(value, "strategy.gather")

    def on_chief(self, function: Callable[[], _T]) -> _T:
        """Only rank 0 calls `function`, as for a download. All wait, and get its result."""
        return self._group.on_chief(function, "strategy.on_chief")

    @no_grad()
    def _reduce(
        self, value: Tensor, weight: Number | None, reduction: str
    ) -> tuple[Tensor, Tensor | None]:
        """The global value, and its derivative by this rank's value unless that is alone."""
        if self._group.size == 1:
            return value.detach(), None
        samples = self._group.samples.to(value.device).double()
        own = samples.clamp(max=1)
        if weight is not None:
            own = own * _as_tensor(weight).to(value.device)
        elif reduction == "mean":
            own = samples
        # The mean of no samples is NaN.
        term = (own * value.double()).where(own != 0, 0)
        term, total = all_reduce(stack([term, own.expand(term.shape)]), self._group, "a mean")
        divisor = total if reduction == "mean" else 1
        dtype = value.dtype if value.dtype.is_floating_point else float64
        return (term / divisor).to(dtype), (own / divisor).where(own != 0, 0).to(dtype)


def _as_tensor(value: Number) -> Tensor:
    if isinstance(value, Tensor):
        return value
    return tensor(value, dtype=float64 if isinstance(value, float) else None)


class MultiWorkerMirroredStrategy(Strategy):
    """A replica for each rank that `mpiexec`, `srun` or `wingrad distribute` has started.

    sync_batch_norm: batch norms take their statistics from the global batch.
    timeout: the seconds for which a rank waits for the others.

    ```python
    strategy = wg.distribute.MultiWorkerMirroredStrategy(sync_batch_norm=True)
    assert strategy.gather(strategy.rank) == list(range(strategy.num_replicas_in_sync))
    ```
    """

    def __init__(self, *, sync_batch_norm: bool = False, timeout: float = 1800) -> None:
        if not timeout > 0:
            raise ArgumentError(f"the timeout must be above 0 seconds, not {timeout}")
        super().__init__()
        self._group, self._sync_batch_norm = world(), sync_batch_norm
        self._gradients = Gradients(self._group)
        self._group.timeout = timeout
        if self._group.size > 1:
            mirroring.share_seed(self._group)
            if len(set(self.gather(bool(sync_batch_norm)))) > 1:
                raise DistributedError("sync_batch_norm must be the same on all ranks")


class MirroredStrategy(MultiWorkerMirroredStrategy):
    """`MultiWorkerMirroredStrategy` on one machine: a replica for each GPU or share of the cores.

    `wingrad distribute -n 2 script.py` starts two. Under plain `python` there is one.

    ```python
    strategy = wg.distribute.MirroredStrategy()  # first, as it picks the GPU and the seed
    model = nn.Linear(4, 1)
    optimizer = optim.SGD(model.parameters(), lr=0.1)
    trainer = wg.Trainer(model, optimizer, F.mse_loss, strategy=strategy)
    trainer.fit([(wg.randn(8, 4), wg.randn(8, 1))], epochs=2)
    ```
    """

    def __init__(self, *, sync_batch_norm: bool = False, timeout: float = 1800) -> None:
        super().__init__(sync_batch_norm=sync_batch_norm, timeout=timeout)
        if self._group.machines > 1:
            raise DistributedError(
                f"the ranks are on {self._group.machines} machines, and MirroredStrategy is for "
                "one; use MultiWorkerMirroredStrategy"
            )

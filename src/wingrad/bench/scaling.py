"""A training step on several ranks of one thread: against one rank, and against PyTorch's DDP.

The ranks run this file. They take turns as the other benchmarks do, and rank 0 writes the result.
"""

from __future__ import annotations

import json
import os
import sys
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

from wingrad.backends.cpu.runtime import set_num_threads
from wingrad.bench import training
from wingrad.bench.frameworks import OURS, Framework, frameworks
from wingrad.bench.method import Contender, relative_error
from wingrad.bench.networks import NETWORKS
from wingrad.bench.options import NetworkName, Options, Peer
from wingrad.distribute import MirroredStrategy, Strategy
from wingrad.distribute.gradients import buckets
from wingrad.distribute.launcher import launch
from wingrad.errors import DistributedError

_STEPS_A_ROUND = 2
_BACKWARD_SHARE = 0.6  # of a step: the part that the sums can hide behind


@dataclass(frozen=True)
class Scaling:
    """Each rank has `batch` samples. Times are a step's seconds."""

    network: str
    ranks: int
    batch: int
    bucket_bytes: list[int]
    alone: float
    together: float
    pytorch: float | None  # DistributedDataParallel on gloo, in its faster memory order
    error: float | None  # of the first update against PyTorch's, in relative L2

    @property
    def efficiency(self) -> float:
        return self.alone / self.together

    def modelled_efficiency(self, ranks: int, bytes_a_second: float, latency: float) -> float:
        """With a ring all-reduce for each bucket, of which the last overlaps with nothing."""
        sums = [2 * (ranks - 1) * (latency + n / ranks / bytes_a_second) for n in self.bucket_bytes]
        exposed = max(sum(sums) - _BACKWARD_SHARE * self.together, sums[-1])
        return self.alone / (self.together + exposed)


def measure(network: NetworkName, ranks: int, options: Options) -> Scaling:
    with TemporaryDirectory(prefix="wingrad-bench-") as folder:
        settings = [folder, network, str(options.rounds), *({Peer.PYTORCH} & set(options.peers))]
        if failure := launch([sys.executable, "-P", "-m", __name__, *settings], ranks):
            raise DistributedError(f"the benchmark has failed: {failure}")
        return Scaling(**json.loads(Path(folder, "result.json").read_bytes()))


def _distributed_twin(model: Any, folder: str, strategy: Strategy) -> Any:
    import torch

    if not torch.distributed.is_initialized():
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
        place = {"rank": strategy.rank, "world_size": strategy.num_replicas_in_sync}
        torch.distributed.init_process_group("gloo", Path(folder, "gloo").as_uri(), **place)
    return torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)


def _run_as_rank(folder: str, name: NetworkName, options: Options) -> None:
    strategy, network = MirroredStrategy(), NETWORKS[name]
    set_num_threads(1)
    images, labels = training.batch_for(network, model := network.build())
    batch = images * (1 + strategy.rank / 8), labels  # or a sum that is left out would not show
    peers: list[Framework] = frameworks(options)[1:]
    twins = [
        _distributed_twin(network.twin(model, each).train(), folder, strategy) for each in peers
    ]
    contenders = [
        training.trainer(OURS, network.build().train(), *batch),
        training.trainer(OURS, strategy.replicate(model.train()), *batch, strategy.backward),
        *(training.trainer(each, twin, *batch) for each, twin in zip(peers, twins, strict=True)),
    ]
    _, ours, *theirs = [each.read(each.run()) for each in contenders]
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(options.rounds):
        for taken, each in zip(samples, contenders, strict=True):
            takes_part = strategy.is_chief or each is not contenders[0]
            taken += [_slowest(each, takes_part, strategy) for _ in range(_STEPS_A_ROUND)]
    alone, together, *others = map(median, samples)
    result = Scaling(
        name,
        strategy.num_replicas_in_sync,
        len(images),
        [4 * sum(w.numel() for w in each) for each in buckets([*model.parameters()][::-1])],
        alone,
        together,
        min(others, default=None),
        relative_error(ours, theirs[0]) if theirs else None,
    )
    if strategy.is_chief:
        Path(folder, "result.json").write_text(json.dumps(asdict(result)))


def _slowest(contender: Contender, takes_part: bool, strategy: Strategy) -> float:
    strategy.gather(None)
    start = perf_counter()
    if takes_part:
        contender.run()
    return max(strategy.gather(perf_counter() - start))


if __name__ == "__main__":
    folder, name, rounds, *peers = sys.argv[1:]
    chosen = Options(peers=tuple(map(Peer, peers)), rounds=int(rounds))
    _run_as_rank(folder, NetworkName(name), chosen)

"""Photos are decoded on threads while the network works on the ones before."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np

from wingrad.backends.cpu.runtime import get_num_threads
from wingrad.core.op import Array
from wingrad.data.images import Photo, read_image
from wingrad.data.preprocessing import Preprocessing
from wingrad.errors import ShapeError, WingradError
from wingrad.models.predicting.network import Network
from wingrad.models.predicting.predictor import Gives, Predictor, Result

_Prepared = TypeVar("_Prepared")

_BATCH_SIZES = {"cpu": 16, "cuda": 64}
_VALUES_OF_A_PHOTO = 3 * 256 * 256  # larger photos make smaller batches
_MOST_THREADS = 16


class PhotoPredictor(Predictor):
    """`read` is a `Preprocessing`, or else turns a photo into a batch of one."""

    takes = "photos"

    def __init__(
        self,
        network: Network,
        gives: Gives,
        class_names: list[str],
        read: Preprocessing | Callable[[Photo], Array],
    ) -> None:
        super().__init__(network, gives, class_names)
        self.read = read
        self.preprocessing = read if isinstance(read, Preprocessing) else None

    def _prepared(self, photo: Photo) -> Array:
        if isinstance(self.read, Preprocessing):
            return self.read(read_image(photo)).numpy()[None]
        return self.read(photo)

    def _results(
        self, inputs: Iterator[Any], batch_size: int | None
    ) -> Iterator[Result | WingradError]:
        most = batch_size or _BATCH_SIZES[self.network.device.type]
        waiting: list[Array | WingradError] = []
        shape = None
        for each in prefetched(self._prepared, inputs, most):
            if not isinstance(each, WingradError) and each.shape != shape:
                yield from self._run(waiting)
                waiting, shape = [], each.shape
                size = batch_size or min(most, most * _VALUES_OF_A_PHOTO // each.size)
            waiting.append(each)
            if shape is None or len(waiting) >= size:
                yield from self._run(waiting)
                waiting = []
        yield from self._run(waiting)

    def _run(self, waiting: list[Array | WingradError]) -> list[Result | WingradError]:
        photos = [each for each in waiting if not isinstance(each, WingradError)]
        outputs: Iterator[Result | WingradError]
        try:
            outputs = map(Result, self.network.each(np.concatenate(photos)) if photos else ())
        except ShapeError as error:
            misfit = f"the photo does not fit the model; try --size ({error})"
            outputs = (ShapeError(misfit) for _ in photos)
        return [each if isinstance(each, WingradError) else next(outputs) for each in waiting]


def prefetched(
    prepare: Callable[[Any], _Prepared], inputs: Iterable[Any], ahead: int
) -> Iterator[_Prepared | WingradError]:
    """`prepare` of each input in order, or its error. Threads work up to `ahead` inputs ahead."""

    def attempt(each: Any) -> _Prepared | WingradError:
        try:
            return each if isinstance(each, WingradError) else prepare(each)
        except WingradError as error:
            return error.with_traceback(None)  # whose frames may hold a photo

    rest = iter(inputs)
    first = list(islice(rest, 2))
    if len(first) < 2:
        yield from map(attempt, first)
        return
    threads = min(get_num_threads(), _MOST_THREADS)
    pool = ThreadPoolExecutor(threads, "wingrad-photos")
    try:
        futures = (pool.submit(attempt, each) for each in chain(first, rest))
        pending = deque(islice(futures, max(ahead, threads)))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)

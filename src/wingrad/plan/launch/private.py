"""Dask's servers, set up so that the machine's other users can neither reach nor feed them."""

from __future__ import annotations

import logging
from typing import Any

import distributed


class _WithoutHttp:
    """Dask serves pages to anybody, even with TLS and without a dashboard, and has no switch."""

    def start_http_server(self, *args: object, **options: object) -> None:
        pass


class _Scheduler(_WithoutHttp, distributed.Scheduler):
    pass


class _Worker(_WithoutHttp, distributed.Worker):
    pass


class PrivateServers:
    """They accept only `security`, a new key that the workers get through a pipe.

    Dask imports modules from its scratch folder, by default one that all users share. So `scratch`
    must be closed to others.
    """

    def __init__(self, scratch: str) -> None:
        self.security = distributed.Security.temporary()  # type: ignore[no-untyped-call]
        self._options: dict[str, Any] = {
            "protocol": "tls",
            "host": "127.0.0.1",
            "security": self.security,
            "local_directory": scratch,
            "dashboard": False,
        }

    def scheduler(self) -> distributed.Scheduler:
        return _Scheduler(port=0, **self._options)

    def nanny(self, scheduler: str, name: str) -> distributed.Nanny:
        return distributed.Nanny(
            scheduler,
            name=name,
            nthreads=1,
            memory_limit=0,
            silence_logs=logging.CRITICAL,
            worker_class=_Worker,
            **self._options,
        )

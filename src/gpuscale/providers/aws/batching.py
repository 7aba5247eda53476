"""Makes one request of the reads that several groups begin at about the same time."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Generic, TypeVar

from gpuscale.providers.aws.api import Aws, translated
from gpuscale.providers.interface import ProviderError

_T = TypeVar("_T")
_GATHER_SECONDS = 0.03
_MOST_NAMES = 50


class Batched(Generic[_T]):
    """Nothing is cached. A caller joins only a read that is still to be sent, so it sees all that came before."""

    def __init__(self, read: Callable[[Aws, list[str]], Mapping[str, _T]]) -> None:
        self._read = read
        self._lock = threading.Lock()
        self._gathering: dict[str, tuple[list[str], Future[Mapping[str, _T]]]] = {}
        """By region."""

    def get(self, aws: Aws, name: str) -> _T | None:
        with self._lock:
            names, answer = self._gathering.setdefault(aws.region, ([], Future()))
            first = not names
            names.append(name)
            if len(names) == _MOST_NAMES:
                del self._gathering[aws.region]
        if first:
            time.sleep(_GATHER_SECONDS)
            with self._lock:
                if len(names) < _MOST_NAMES:
                    del self._gathering[aws.region]
            try:
                with translated():
                    answer.set_result(self._read(aws, sorted(set(names))))
            except BaseException as error:  # or the others would wait for ever
                answer.set_exception(error)
        try:
            return answer.result().get(name)
        except ProviderError as error:
            if len(names) == 1 or "validation" not in str(error).lower():
                raise
        return self._read(aws, [name]).get(name)  # one group's bad name must not fail the others

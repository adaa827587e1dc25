"""Attributes that are computed on first use."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class lazy_attribute(Generic[T]):
    """`functools.cached_property` without the lock that Python 3.11 shares among all instances.

    With that lock, a getter that waits for another lock can deadlock two threads.
    """

    def __init__(self, getter: Callable[[Any], T]) -> None:
        self._getter, self.__doc__ = getter, getter.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> T:
        if instance is None:
            raise AttributeError(self._getter.__name__)
        value = vars(instance)[self._getter.__name__] = self._getter(instance)
        return value

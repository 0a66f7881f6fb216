"""The error for an optional dependency that is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Add the install command to an `ImportError` from the enclosed imports."""
    try:
        yield
    except ImportError as error:
        msg = f'{feature} needs an extra: pip install "fsdr-gpu[{extra}]". ({error})'
        raise ImportError(msg) from error

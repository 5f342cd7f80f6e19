"""TILEWRIGHT_LOG=debug prints where a run's time goes."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def logging_as_asked() -> Iterator[None]:
    if os.environ.get("TILEWRIGHT_LOG", "").lower() != "debug":
        yield
        return
    logger = logging.getLogger("tilewright")
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s.%(msecs)03d %(message)s", "%H:%M:%S"))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)

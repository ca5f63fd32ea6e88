"""Logs of the long-running commands. They go to standard error; standard output is for decision lines."""

import logging
import time

from webhook.model.text import hide_password, printable


class _OneLineFormatter(logging.Formatter):
    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        # A pod's name or a registry's reply must not be able to forge a line.
        return printable(hide_password(super().formatMessage(record)))


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLineFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
    # Its warnings quote URLs, which may be signed.
    logging.getLogger("urllib3").setLevel(logging.ERROR)

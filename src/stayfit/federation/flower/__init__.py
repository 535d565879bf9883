"""A federation across machines, over Flower's Fleet API."""

import os

from stayfit.errors import import_extra

# Flower reads these as it is imported.
os.environ |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
os.environ.setdefault("FLWR_LOG_LEVEL", "CRITICAL")
import_extra("flwr", "flower")

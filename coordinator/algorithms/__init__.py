"""The registry of algorithms. Each is imported only when it is chosen."""

import importlib

from fedflock.errors import UserError
from fedflock.options import refuse_unknown
from fedflock.plugins import is_plugin, load_plugin

from .base import Algorithm

DEFAULT_ALGORITHM = "flock"

ALGORITHMS = {  # name (which is also its module's): class
    "flock": "Flock",
    "pfedsd": "PFedSD",
    "local": "Local",
    "fedavg": "FedAvg",
    "fedcorr": "FedCorr",
    "fedprox": "FedProx",
    "feddyn": "FedDyn",
    "median": "Median",
    "poc": "PowerOfChoice",
    "arfl": "ARFL",
    "rofl": "RoFL",
    "jointopt": "JointOpt",
    "dividemix": "DivideMix",
    "fedmd": "FedMD",
    "dsfl": "DSFL",
    "mhat": "MHAT",
}


def find_algorithm(name: str) -> type[Algorithm]:
    if not is_plugin(name):
        refuse_unknown([name], ALGORITHMS, "algorithm")
        return getattr(importlib.import_module(f".{name}", __name__), ALGORITHMS[name])
    kind = load_plugin(name)
    if not (isinstance(kind, type) and issubclass(kind, Algorithm)):
        raise UserError(f"{name} is not an algorithm.", "Make it a subclass of coordinator.algorithms.Algorithm.")
    return kind


def short_name(algo: str) -> str:
    """The algorithm's name, without a plug-in's path."""
    return algo.rpartition(":")[2]

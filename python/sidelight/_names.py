"""The package's public names."""

from sidelight._campaign import Campaign
from sidelight._capture import Capture, Traces
from sidelight._core import CPA, SNR, TTest
from sidelight._errors import Error, MissingFileError
from sidelight._jobs import (
    attack,
    calibrate,
    convert,
    demo,
    detect,
    evaluate,
    info,
    merge,
    open,
    paper,
    plan,
    run,
    search,
    simulate,
    train,
)
from sidelight._result import Record, Result, Simulation
from sidelight._scores import candidates, guessing_entropy, intermediates, key_rank, loss_and_gradient

__all__ = [
    "CPA",
    "SNR",
    "Campaign",
    "Capture",
    "Error",
    "MissingFileError",
    "Record",
    "Result",
    "Simulation",
    "TTest",
    "Traces",
    "attack",
    "calibrate",
    "candidates",
    "convert",
    "demo",
    "detect",
    "evaluate",
    "guessing_entropy",
    "info",
    "intermediates",
    "key_rank",
    "loss_and_gradient",
    "merge",
    "open",
    "paper",
    "plan",
    "run",
    "search",
    "simulate",
    "train",
]

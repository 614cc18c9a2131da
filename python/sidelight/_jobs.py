"""The jobs: one function for each of the command's subcommands."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from sidelight import _core, _flags, _models
from sidelight._arrays import default_client, is_dask, is_stream
from sidelight._call import ROLES, command_line, listed_paths, reproduction, unpacked
from sidelight._campaign import among, for_stream, streamed
from sidelight._capture import Capture
from sidelight._progress import Progress, reporting
from sidelight._result import Result, Simulation

if TYPE_CHECKING:
    from distributed import Client

    from sidelight import _options as o

Job = TypeVar("Job", bound=Callable[..., Any])


def job(function: Job) -> Job:
    """Lists the keywords in the docstring."""
    function.__doc__ = f"{(function.__doc__ or '').rstrip()}\n{_flags.documented(function.__name__)}"
    return function


def shown(name: str, traces: Any, options: Mapping[str, Any], progress: Progress) -> _core.Shown:
    with command_line(name, *unpacked(traces, options)) as words, reporting(progress) as report:
        return _core.run(words, reproduction(name, traces, options), report)


def verdict(name: str, traces: Any, options: Mapping[str, Any], client: Client | None, progress: Progress) -> Result:
    if isinstance(traces, dict) and is_dask(traces.get("traces")):
        traces, options = unpacked(
            traces["traces"], {role: traces.get(role) for role in ROLES} | among(options, options)
        )
    if client := client or (default_client() if is_dask(traces) else None):
        from sidelight import _cluster

        return _cluster.evaluate(client, name, listed_paths(traces), options)
    if is_stream(traces):
        # A refusal comes before the first batch is taken.
        campaign = for_stream(name, traces, options)
        if is_stream(traces := listed_paths(traces)):
            return streamed(campaign, traces, options, progress)
    return Result(shown(name, traces, options, progress))


@job
def evaluate(
    traces: Any,
    labels: Any = None,
    *,
    client: Client | None = None,
    progress: Progress = None,
    **options: Unpack[o.Evaluate],
) -> Result:
    """Tells whether a capture leaks, where, and how large a leak could have been missed.

    `traces` is a path, a list of paths, an array of traces × samples (NumPy, h5py, Zarr, Dask), a mapping of named
    arrays, a `Capture`, or batches. An iterator of batches is read once, as a `Campaign`. With a Dask `client`,
    the workers read their own parts.
    """
    return verdict("evaluate", traces, {"labels": labels, **options}, client, progress)


@job
def detect(
    traces: Any,
    labels: Any = None,
    *,
    client: Client | None = None,
    progress: Progress = None,
    **options: Unpack[o.Detect],
) -> Result:
    """Runs the tests that you name, on traces given as for `evaluate`."""
    return verdict("detect", traces, {"labels": labels, **options}, client, progress)


@job
def attack(traces: Any, *, progress: Progress = None, **options: Unpack[o.Attack]) -> Result:
    """Recovers the key, and measures how many traces that takes.

    `model` may be a function from an array of the target's values to what they leak. `hypotheses` may be a function
    of `plaintext`, `ciphertext` or both (rows × bytes) that gives rows × parts × candidates.
    """
    called = reproduction("attack", traces, options)
    with command_line("attack", *_models.as_arrays(traces, options)) as words, reporting(progress) as report:
        return Result(_core.run(words, called, report))


@job
def train(traces: Any, *, progress: Progress = None, **options: Unpack[o.Train]) -> Result:
    """Trains a network on traces whose key is known. Save it with `output`, for `attack(with_=...)`."""
    return Result(shown("train", traces, options, progress))


@job
def search(
    traces: Any, *, client: Client | None = None, progress: Progress = None, **options: Unpack[o.Search]
) -> Result:
    """Searches for the best network under each loss. With a Dask `client`, the workers share the trials."""
    if client:
        from sidelight import _cluster

        return _cluster.search(client, traces, options)
    return Result(shown("search", traces, options, progress))


@job
def plan(*, progress: Progress = None, **options: Unpack[o.Plan]) -> Result:
    """Works out the traces, effect, power or α of a campaign from the other three."""
    return Result(shown("plan", None, options, progress))


@job
def simulate(*, progress: Progress = None, **options: Unpack[o.Simulate]) -> Simulation:
    """Makes a synthetic device. The result holds the truth about what leaks, and the `capture`."""
    return Simulation(shown("simulate", None, options, progress))


@job
def open(traces: Any, **options: Unpack[o.Open]) -> Capture:
    """Opens files of any format, or arrays, and finds their fields. Samples are read when they are indexed."""
    return Capture(listed_paths(traces), options)


@job
def info(traces: Any, *, progress: Progress = None, **options: Unpack[o.Info]) -> Result:
    """Describes a trace set: its shape, fields and range, and anything suspicious."""
    return Result(shown("info", traces, options, progress))


@job
def convert(traces: Any, *, progress: Progress = None, **options: Unpack[o.Convert]) -> Result:
    """Writes a trace set and its fields to `output`, after any preprocessing."""
    return Result(shown("convert", traces, options, progress))


@job
def merge(states: Sequence[str | os.PathLike[str]], *, progress: Progress = None, **options: Unpack[o.Merge]) -> Result:
    """Combines saved states, and gives one verdict on all their traces."""
    return Result(shown("merge", states, options, progress))


@job
def run(file: str | os.PathLike[str], *, progress: Progress = None, **options: Unpack[o.Run]) -> Result:
    """Runs the evaluation that a TOML protocol, or the JSON of an earlier result, describes."""
    return Result(shown("run", file, options, progress))


@job
def demo(*, progress: Progress = None, **options: Unpack[o.Demo]) -> Result:
    """Evaluates a built-in simulated device."""
    return Result(shown("demo", None, options, progress))


@job
def calibrate(*, progress: Progress = None, **options: Unpack[o.Calibrate]) -> Result:
    """Measures every test's false-alarm rate where nothing leaks."""
    return Result(shown("calibrate", None, options, progress))


@job
def paper(traces: Any = None, *, progress: Progress = None, **options: Unpack[o.Paper]) -> Result:
    """Regenerates the tables and figures of Whitnall and Oswald's paper on leakage detection."""
    return Result(shown("paper", traces, options, progress))

"""Evaluations that take their traces batch by batch."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from sidelight import _arrays, _core, _flags
from sidelight._call import ROLES, check_outputs, command_line, is_a_set, reproduction, unpacked
from sidelight._errors import Error
from sidelight._progress import Progress, reporting
from sidelight._result import Result

if TYPE_CHECKING:
    from sidelight import _options as o

# What a result names in place of a file.
BATCHES = "<batches>"
# What differs from batch to batch.
OWN_TO_A_BATCH = (*ROLES, "rows", "versus")
RESOURCES = ("threads", "memory", "device")
OUTPUTS = ("output", "report")
# An array up to this size is added too soon to need interrupting.
SMALL_BYTES = 32 << 20


def among(options: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    return {name: options[name] for name in names if options.get(name) is not None}


def as_one_set(batch: Any, reading: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A batch as the first argument of a job, with the keywords that go with it."""
    if is_a_set(batch) and not (_arrays.is_group(batch) or _arrays.is_pair(batch)):
        traces, own = unpacked(batch, {})
        return traces, {**reading, **own}
    return _arrays.named_batch(batch), {"traces_in": "rows", **reading}


class Campaign:
    """An evaluation that grows: add batches as they are captured, and ask for the verdict at any time.

    It keeps sums and no traces, so it runs the tests of one variable's labels: `t` at any order, or `anova`. It
    refuses any other test or goal, and its verdict says what it covers. The keywords are those of `evaluate`.
    """

    def __init__(self, **options: Unpack[o.Evaluate]) -> None:
        if misplaced := among(options, OWN_TO_A_BATCH):
            raise TypeError(f"Campaign() does not take {min(misplaced)!r}: give it to update(), with its traces")
        self._start("evaluate", BATCHES, options)

    def _start(self, job: str, traces: Any, options: Mapping[str, Any]) -> None:
        with command_line(job, traces, options) as words:
            self._state = _core.State(words)
        check_outputs(options, among(options, ["resume"]).values())
        self._keep(options, reproduction(job, self if traces is BATCHES else traces, options))

    def _keep(self, options: Mapping[str, Any], called: str) -> None:
        reading = [word for word in _flags.flags("open") if word not in OWN_TO_A_BATCH]
        self._options, self._called = among(options, [*reading, *RESOURCES, *OUTPUTS, "save_state"]), called
        self._reading, self._inputs = among(options, reading), set[str | os.PathLike[str]]()
        with command_line("demo", None, among(options, RESOURCES)) as words:
            self._resources = _core.Resources(words)

    def update(self, traces: Any, labels: Any = None, *, progress: Progress = None, **options: Unpack[o.Batch]) -> None:
        """Adds a batch of any size, or a file, with its `labels`. Give `plaintext` too, where it is known."""
        if misplaced := set(options) - set(OWN_TO_A_BATCH):
            raise TypeError(f"update() does not take {min(misplaced)!r}: what holds for every batch goes to Campaign()")
        self._add(traces, {"labels": labels, **options}, None, progress)

    def _add(self, batch: Any, options: Mapping[str, Any], portion: tuple[int, int] | None, progress: Progress) -> None:
        traces, own = as_one_set(batch, self._reading)
        given = own | among(options, options)
        samples: Any = traces.get("traces") if isinstance(traces, dict) else None
        is_small = isinstance(samples, np.ndarray) and samples.nbytes <= SMALL_BYTES
        if is_small and np.size(samples) == 0:
            return
        if is_small and self._add_plainly({**traces, **given}):
            return
        with command_line("open", traces, given) as words, reporting(progress) as report:
            self._inputs.update(self._state.update(words, portion, self._resources, is_small, report))
        self._inputs.update(filter(None, [_arrays.file_of(samples)]))

    def _add_plainly(self, given: dict[str, Any]) -> bool:
        """Adds a batch that needs no assembly, which would cost more than its sums."""
        traces, fields = given.pop("traces"), [given.pop(role, None) for role in ROLES[:3]]
        is_plain = traces.ndim == 2 and given.pop("traces_in") == "rows" and given.keys() <= self._reading.keys()
        return is_plain and self._state.update_plainly(traces, fields, self._resources)

    def should_stop(self) -> bool:
        """Whether there is a verdict. Ask after every batch: the boundary holds α however often it is looked at."""
        return self._state.should_stop(self._resources)

    def result(self) -> Result:
        """The verdict on the traces so far. If more are added after it, the stopping boundary decides from then on."""
        check_outputs(self._options, self._inputs)
        with command_line("evaluate", BATCHES, among(self._options, [*RESOURCES, *OUTPUTS])) as words:
            result = Result(self._state.result(words, self._called))
        if "save_state" in self._options:
            self.save(self._options["save_state"])
        return result

    @property
    def traces(self) -> int:
        """The traces so far."""
        return self._state.traces

    def merge(self, other: Campaign) -> None:
        """Adds another part of the same capture."""
        self._state.merge(other._state, False)

    def join(self, other: Campaign) -> None:
        """Adds another capture, as from a second rig. Where the two differ in level, each is centred on its own."""
        self._state.merge(other._state, True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the state, for `resume` and `merge`. It holds no trace and no key."""
        _core.check_not_input(path, list(self._inputs))
        self._state.save(path)

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        return self._state.to_bytes()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        """The campaign whose `to_bytes` this is."""
        return cls._restored(content, {}, "campaign.result()")

    @classmethod
    def _restored(cls, content: bytes, options: Mapping[str, Any], called: str) -> Self:
        campaign = cls.__new__(cls)
        campaign._state = _core.State.from_bytes(content)
        campaign._keep(options, called)
        return campaign

    def __reduce__(self) -> tuple[Any, ...]:
        return self._restored, (self.to_bytes(), self._options, self._called)

    def __repr__(self) -> str:
        return f"<Campaign of {self.traces} traces>"


def started(job: str, traces: Any, options: Mapping[str, Any]) -> Campaign:
    """A campaign for a job whose traces come later."""
    campaign = Campaign.__new__(Campaign)
    campaign._start(job, traces, options)
    return campaign


def with_their_rows(batches: Iterable[Any], options: Mapping[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each batch with its keywords, of which an array for all the traces gives the batch's own rows."""
    arrays = {name: _arrays.plain(name, value) for name, value in options.items() if not _arrays.is_path(value)}
    each = {name: array for name, array in arrays.items() if name != "key" or (array.ndim > 1 and len(array) > 1)}
    done = 0
    for batch in batches:
        shape = np.shape(_arrays.named_batch(batch).get("traces", ())) if each else ()
        rows = slice(done, done + _arrays.matrix_shape(shape)[0])
        done = rows.stop
        yield batch, {**options, **{name: array[rows] for name, array in each.items()}}
    for name, array in each.items():
        if len(array) != done:
            raise Error(f"{name} has {len(array)} entries, but the batches had {done} traces")


def for_stream(job: str, batches: Iterable[Any], options: Mapping[str, Any]) -> Campaign:
    """A campaign for batches that are read once, if that allows what is asked."""
    if refused := among(options, ("rows", "versus")):
        raise Error(f"{min(refused)} needs all the traces at once: pass a list of the batches")
    try:
        campaign = started(job, BATCHES, {word: value for word, value in options.items() if word not in ROLES})
    except Error as cause:
        cause.add_note("An iterator is read once, into sums. A list of its batches allows every test.")
        raise
    campaign._called = reproduction(job, batches, options)
    return campaign


def streamed(campaign: Campaign, batches: Iterable[Any], options: Mapping[str, Any], progress: Progress) -> Result:
    with reporting(progress) as report:
        for batch, own in with_their_rows(batches, among(options, ROLES)):
            campaign._add(batch, own, None, False)
            if report:
                report("Traces", campaign.traces, 0, "")
            if options.get("stop_early") and campaign.should_stop():
                break
    return campaign.result()

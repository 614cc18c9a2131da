"""The types of each job's keywords. `python/write_options.py` writes this file from the command's flags."""

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypedDict

from numpy.typing import NDArray

_Path: TypeAlias = str | os.PathLike[str]
_Span: TypeAlias = str | slice | range | tuple[int | None, int | None]
_Typed: TypeAlias = str | float | range | Sequence[Any] | dict[int, float]

class Evaluate(TypedDict, total=False):
    goal: str | None
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    test: str | Sequence[str] | None
    order: _Typed | None
    target: _Typed | None
    model: _Typed | None
    byte: int | Sequence[int] | None
    value: _Typed | None
    window: _Span | Sequence[_Span] | None
    tuple: _Typed | None
    block: int | None
    clusters: int | None
    net: _Typed | None
    epochs: int | None
    stop_early: bool | None
    two_stage: float | bool | None
    save_state: _Path | None
    resume: _Path | None
    correction: _Typed | None
    alpha: float | None
    effect: float | None
    power: float | None
    leaks: int | None
    control: Any
    keep_repeats: bool | None
    resamples: int | None
    seed: int | None
    curves: bool | None
    classic: bool | None
    growth: bool | None
    show_key: bool | None
    output: _Path | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Detect(TypedDict, total=False):
    goal: str | None
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    test: str | Sequence[str] | None
    order: _Typed | None
    target: _Typed | None
    model: _Typed | None
    byte: int | Sequence[int] | None
    value: _Typed | None
    window: _Span | Sequence[_Span] | None
    tuple: _Typed | None
    block: int | None
    clusters: int | None
    net: _Typed | None
    epochs: int | None
    stop_early: bool | None
    two_stage: float | bool | None
    save_state: _Path | None
    resume: _Path | None
    correction: _Typed | None
    alpha: float | None
    effect: float | None
    power: float | None
    leaks: int | None
    control: Any
    keep_repeats: bool | None
    resamples: int | None
    seed: int | None
    curves: bool | None
    classic: bool | None
    growth: bool | None
    show_key: bool | None
    output: _Path | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Attack(TypedDict, total=False):
    method: str | None
    target: _Typed | None
    model: str | Callable[..., Any] | NDArray[Any] | None
    byte: int | Sequence[int] | None
    bit: int | None
    order: int | None
    windows: _Span | Sequence[_Span] | None
    leakage: Any
    hypotheses: Any
    with_: _Path | None
    scores: str | None
    points: int | None
    dimensions: int | None
    output: _Path | None
    profile: Any
    profile_rows: _Span | None
    profile_plaintext: Any
    profile_ciphertext: Any
    profile_key: Any
    curves: bool | None
    orderings: int | None
    effects: bool | None
    seed: int | None
    show_key: bool | None
    labels: Any
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Train(TypedDict, total=False):
    target: _Typed | None
    model: _Typed | None
    byte: int | Sequence[int] | None
    validation: float | None
    keep_public: bool | None
    at_once: int | None
    output: _Path | None
    net: _Typed | None
    activation: str | None
    loss: str | None
    optimizer: str | None
    learning_rate: float | None
    batch: int | None
    epochs: int | None
    shift: int | None
    seed: int | None
    gamma: float | None
    balance: float | None
    shuffles: int | None
    slope: float | None
    group: int | None
    labels: Any
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Search(TypedDict, total=False):
    target: _Typed | None
    byte: int | None
    net: str | Sequence[str] | None
    model: _Typed | None
    loss: str | Sequence[str] | None
    desync: int | Sequence[int] | None
    trials: int | None
    retrainings: int | None
    epochs: int | None
    exact: bool | None
    shift: int | None
    validation: float | None
    seed: int | None
    keep_public: bool | None
    at_once: int | None
    output: _Path | None
    profile: Any
    profile_rows: _Span | None
    profile_plaintext: Any
    profile_ciphertext: Any
    profile_key: Any
    gamma: float | None
    balance: float | None
    shuffles: int | None
    slope: float | None
    group: int | None
    labels: Any
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Plan(TypedDict, total=False):
    traces: int | None
    effect: float | None
    power: float | None
    alpha: float | None
    points: int | None
    leaks: int | None
    correction: _Typed | None
    notion: _Typed | None
    test: str | None
    order: int | None
    dimension: int | None
    classes: int | None
    share: float | None
    deviation: float | Sequence[float] | None
    exact: bool | None
    difference: float | None
    snr: float | None
    bits: int | None
    adversary: int | None
    effect_from: Any
    leaking_samples: int | None
    isolated: bool | None
    correlation_length: int | None
    covariance: Any
    pilot: Any
    leak_at: int | Sequence[int] | None
    draws: int | None
    simulate: bool | None
    truth: Any
    runs: int | None
    seed: int | None
    normality: bool | None
    output: _Path | None
    fixed: Any
    goal: str | None
    window: _Span | Sequence[_Span] | None
    stop_early: bool | None
    two_stage: float | bool | None
    labels: Any
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    like: Any
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Simulate(TypedDict, total=False):
    output: _Path | None
    preset: str | None
    table: Any
    traces: int | None
    samples: int | None
    seed: int | None
    inputs: str | None
    share: float | None
    blocked: bool | None
    fixed: Any
    second_fixed: Any
    key: Any
    random_keys: bool | None
    attack_traces: int | None
    round: str | None
    byte: int | Sequence[int] | None
    leakage: str | None
    weights: float | Sequence[float] | None
    snr: float | None
    width: int | None
    plaintext_snr: float | None
    plant: _Typed | None
    masks: int | None
    shares: str | None
    flaw: str | None
    flaw_strength: float | None
    shuffle: bool | None
    jitter: int | None
    noise: str | None
    correlation_length: int | None
    pattern: float | None
    drift: float | None
    bits: int | None
    gain: float | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Open(TypedDict, total=False):
    labels: Any
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None

class Info(TypedDict, total=False):
    labels: Any
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Convert(TypedDict, total=False):
    output: _Path | None
    labels: Any
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Merge(TypedDict, total=False):
    output: _Path | None
    test: str | Sequence[str] | None
    order: _Typed | None
    curves: bool | None
    correction: _Typed | None
    alpha: float | None
    effect: float | None
    power: float | None
    stop_early: bool | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Run(TypedDict, total=False):
    key: Any
    output: _Path | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Demo(TypedDict, total=False):
    seed: int | None
    output: _Path | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Calibrate(TypedDict, total=False):
    test: _Typed | None
    runs: int | None
    points: int | None
    seed: int | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Paper(TypedDict, total=False):
    only: _Typed | None
    table: Any
    target: _Typed | None
    seed: int | None
    labels: Any
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None
    samples: _Span | None
    dataset: _Typed | None
    traces_in: str | None
    dtype: _Typed | None
    length: int | None
    skip_bytes: int | None
    volts: bool | None
    band_pass: _Typed | None
    notch: _Typed | None
    sample_rate: _Typed | None
    align: bool | None
    align_window: _Span | None
    align_reference: int | None
    align_pieces: int | None
    max_shift: int | None
    min_correlation: float | None
    decimate: int | None
    integrate: int | None
    spectrum: bool | None
    report: _Path | None
    threads: int | None
    memory: _Typed | None
    device: str | None

class Batch(TypedDict, total=False):
    versus: Any
    plaintext: Any
    ciphertext: Any
    key: Any
    rows: _Span | None

class Tuning(TypedDict, total=False):
    balance: float
    gamma: float
    group: int
    shuffles: int
    slope: float

"""A small AES device in NumPy, which shares no code with the product."""

import numpy as np


def _times(a, b):
    product = 0
    for _ in range(8):
        product ^= a * (b & 1)
        a, b = (a << 1) ^ (0x11B * (a >> 7)), b >> 1
    return product


def _substitute(value):
    inverse = next((b for b in range(256) if _times(value, b) == 1), 0)
    twice = inverse | inverse << 8
    return (inverse ^ twice >> 4 ^ twice >> 5 ^ twice >> 6 ^ twice >> 7 ^ 0x63) & 0xFF


SBOX = np.array([_substitute(value) for value in range(256)], np.uint8)
DOUBLE = np.array([_times(value, 2) for value in range(256)], np.uint8)
WEIGHT = np.array([value.bit_count() for value in range(256)])
NIST = "2b7e151628aed2a6abf7158809cf4f3c"
KEY = np.frombuffer(bytes.fromhex(NIST), np.uint8)


def encrypt(plaintext, key=KEY):
    """The ciphertexts, and the states that enter the last round."""
    state, key, constant = plaintext ^ key, key.reshape(4, 4), 1
    for number in range(1, 11):
        term = SBOX[np.roll(key[3], -1)] ^ np.uint8([constant, 0, 0, 0])
        key, constant, entering = np.bitwise_xor.accumulate(key) ^ term, DOUBLE[constant], state
        columns = SBOX[state[:, np.arange(16) * 5 % 16]].reshape(-1, 4, 4)
        if number < 10:
            columns = columns ^ DOUBLE[columns ^ np.roll(columns, -1, 2)] ^ np.bitwise_xor.reduce(columns, 2)[..., None]
        state = columns.reshape(-1, 16) ^ key.ravel()
    return state, entering


def plaintexts(traces, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (traces, 16), dtype=np.uint8)


def leak(values, noise=1.0, seed=1):
    """Column i's Hamming weight leaks at sample 3i + 1."""
    traces = np.random.default_rng([seed, 1]).normal(0, noise, (len(values), 3 * values.shape[1]))
    traces[:, 1::3] += WEIGHT[values]
    return traces

"""Small synthetic captures for the detection tests, made with NumPy alone."""

import numpy as np

KEY = bytes.fromhex("2b7e151628aed2a6abf7158809cf4f3c")
WEIGHT = np.array([byte.bit_count() for byte in range(256)])


def _sbox():
    powers = [1]
    for _ in range(254):
        powers.append(powers[-1] ^ (powers[-1] << 1) ^ (0x11B if powers[-1] & 0x80 else 0))
    inverse = np.zeros(256, int)
    inverse[powers] = [powers[-exponent] for exponent in range(255)]
    turned = [(inverse << turn | inverse >> 8 - turn) & 255 for turn in range(5)]
    return np.bitwise_xor.reduce(turned) ^ 0x63


SBOX = _sbox()


def sbox_output(plaintext):
    return SBOX[plaintext ^ np.frombuffer(KEY, np.uint8)]


def groups(random, first, second):
    return random.permutation(np.repeat([0, 1], [first, second]))


def fixed_or_random(random, traces):
    """Plaintexts, about half of which are one fixed block, and which those are."""
    plaintext, fixed = random.integers(256, size=(traces, 16), dtype=np.uint8), random.random(traces) < 0.5
    plaintext[fixed] = np.frombuffer(bytes.fromhex("da39a3ee5e6b4b0d3255bfef95601890"), np.uint8)
    return plaintext, fixed


def masked_bit(random, labels, shares):
    """Traces × shares of a bit that is the label."""
    masks = random.integers(2, size=(len(labels), shares - 1))
    return np.column_stack([masks, (masks.sum(1) + labels) % 2])


def entry(result, variable="labels", test=None, order=None):
    (found,) = [
        each
        for each in result["tests"]
        if each["variable"] == variable and test in (None, each["test"]) and order in (None, each["order"])
    ]
    return found


def curve(found, name="statistic"):
    return np.array(found[name], float)

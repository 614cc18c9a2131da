"""A masked device: first-order tests see nothing, pairs of samples leak, and those give up a key byte."""

import sidelight as sl

capture = sl.simulate(traces=20_000, samples=100, byte=0, masks=1, shares="sequential", snr=1).capture

first_order = sl.evaluate(capture)
print(f"First order: {first_order.verdict}, with effects from {first_order.detectable_effect:.2f} detectable")

fair_trial = sl.evaluate(capture, goal="security")
pairs = [pair for test in fair_trial.tests if test.test == "pairs" for pair in test.leaks]
print(f"To second order: {fair_trial.verdict}, in the products of samples {pairs}")
fair_trial.save("masked.html")

first, second = pairs[0]
attack = sl.attack(capture, byte=0, windows=[(first, first + 1), (second, second + 1)])
print(f"Key: {attack.key}, with the true byte at rank {attack.ranks[0]:.0f}")

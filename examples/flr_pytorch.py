"""Trains a PyTorch network with the focal loss ratio on a masked device, and ranks the key from its outputs."""

import torch

import sidelight as sl
from sidelight.torch import Loss

BYTE, PROFILING, EPOCHS, BATCH = 2, 10_000, 10, 200

capture = sl.simulate(traces=12_000, samples=50, inputs="random", byte=BYTE, masks=1, snr=4).capture
weights = sl.intermediates(plaintext=capture.plaintext, key=capture.key, model="hw")
labels = torch.from_numpy(weights[:, BYTE])
traces = torch.from_numpy(capture.traces[:]).float()
traces = (traces - traces[:PROFILING].mean(0)) / traces[:PROFILING].std(0)

torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(traces.shape[1], 64), torch.nn.ReLU(), torch.nn.Linear(64, 9))
optimizer, flr = torch.optim.Adam(network.parameters(), 3e-3), Loss("flr")
for _ in range(EPOCHS):
    for rows in torch.randperm(PROFILING).split(BATCH):
        optimizer.zero_grad()
        flr(network(traces[rows]), labels[rows]).backward()
        optimizer.step()

held_out = capture.arrays(slice(PROFILING, None))
logits = network(traces[PROFILING:]).detach()
attack = sl.attack(logits, scores="logs", plaintext=held_out["plaintext"], key=capture.key, byte=BYTE)
print(f"Rank {attack.ranks[0]:.0f}; the guessing entropy stays below 1 from {attack.traces_to_disclosure} traces")

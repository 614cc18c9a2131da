"""A SCALib script and its translation, side by side. It needs `pip install scalib`."""

import numpy as np
import scalib.attacks
import scalib.metrics

import sidelight as sl

device = sl.simulate(traces=4000, samples=200, masks=0, snr=0.5).capture.arrays()
traces, groups, plaintext = device["traces"], device["labels"], device["plaintext"]
values = sl.intermediates(plaintext=plaintext, key=device["key"])
batches = [slice(start, start + 500) for start in range(0, len(traces), 500)]

# SCALib takes int16 traces and uint16 labels. sidelight takes any type as it is.
their_t, our_t = scalib.metrics.Ttest(d=2), sl.TTest(order=2)
for rows in batches:
    their_t.fit_u(traces[rows].astype(np.int16), groups[rows].astype(np.uint16))
    our_t.update(traces[rows], groups[rows])
print("t:", np.abs(our_t.classic() - their_t.get_ttest()).max())

random = groups == 1
their_snr, our_snr = scalib.metrics.SNR(nc=256), sl.SNR(classes=256)
their_snr.fit_u(traces[random].astype(np.int16), values[random].astype(np.uint16))
our_snr.update(traces[random], values[random])
print("SNR:", np.abs(our_snr.statistic() - their_snr.get_snr()).max())

# SCALib takes a model of the S-box's input for each byte and sample. sidelight takes the model's name.
sbox = sl.intermediates(plaintext=np.arange(256)[:, None].repeat(16, axis=1), key=bytes(16), model="hw")
their_cpa, our_cpa = scalib.attacks.Cpa(nc=256, kind=scalib.attacks.Cpa.Xor), sl.CPA()
their_cpa.fit_u(traces[random].astype(np.int16), plaintext[random].astype(np.uint16))
our_cpa.update(traces[random], plaintext[random])
models = np.repeat(sbox.T[:, :, None], traces.shape[1], axis=2).astype(np.float64, order="C")
# These differ a little: sidelight's is Pearson's correlation on the traces at hand, and SCALib's is an estimate of it.
print("CPA:", np.abs(our_cpa.statistic("hw") - their_cpa.get_correlation(models)).max())

# In place of comparing |t| with 4.5: a verdict, with false alarms controlled over all the samples.
print("Verdict:", sl.evaluate(traces, groups).verdict)

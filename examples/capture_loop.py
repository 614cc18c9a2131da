"""A capture loop that stops as soon as there is a verdict. The simulator plays the rig."""

import sidelight as sl

MOST_TRACES = 200_000
BATCH = 100


def evaluate_while_capturing(rig: sl.Capture) -> sl.Result:
    campaign = sl.Campaign(order=(1, 2), effect=0.1)
    for start in range(0, MOST_TRACES, BATCH):
        rows = slice(start, start + BATCH)
        batch = rig.arrays(rows)  # With a real rig: choose the groups at random, run the device, read the scope.
        campaign.update(batch["traces"], batch["labels"], plaintext=batch["plaintext"])
        if campaign.should_stop():
            break
    return campaign.result()


for name, masks in ("One mask", 1), ("Two masks", 2):
    device = sl.simulate(traces=MOST_TRACES, samples=200, byte=0, masks=masks, snr=4)
    result = evaluate_while_capturing(device.capture)
    print(f"{name}: {result.verdict} after {result.traces} traces")

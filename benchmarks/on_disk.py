"""Fit and predict bags on disk in a process whose memory is capped at under half their size. Linux only."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import peak_megabytes, timed

import mi_prob as mi

CAP, N_BAGS, SIZE, N_FEATURES = 2.5 * 2**30, 1400, 8000, 128

if len(sys.argv) == 1:
    with tempfile.TemporaryDirectory() as folder:
        rng, rows = np.random.default_rng(0), ["bag,label"]
        for k in range(N_BAGS):
            bag = rng.standard_normal((SIZE, N_FEATURES), np.float32) + rng.normal(0, 0.3, N_FEATURES).astype("f4")
            bag[: SIZE // 5, :4] += 2 * (k % 2)
            np.save(Path(folder, f"{k}.npy"), bag)
            rows.append(f"{k},{k % 2}")
        Path(folder, "labels.csv").write_text("\n".join(rows))
        print(f"Data {N_BAGS * SIZE * N_FEATURES * 4 / 2**20:,.0f} MB; cap {CAP / 2**20:,.0f} MB", flush=True)
        subprocess.run([sys.executable, __file__, folder], check=True)
else:
    resource.setrlimit(resource.RLIMIT_DATA, (int(CAP),) * 2)
    bags, y = mi.read_bags(sys.argv[1])
    try:
        bags.load()
    except MemoryError:
        print("Loading them fails, so the cap holds.")
    else:
        raise SystemExit("The cap has no effect here.")
    models = {
        "TLD": mi.TLD(),
        "MILogistic, geometric": mi.MILogistic("geometric"),
        "MILogistic, noisy-or, SVI": mi.MILogistic("noisy_or", inference=mi.SVI(1000, 50, 64_000, full_rank=False)),
    }
    for name, model in models.items():
        fitting, _ = timed(lambda model=model: model.fit(bags[:1200], y[:1200]))
        predicting, predicted = timed(lambda model=model: model.predict(bags))
        error = np.mean(predicted[1200:] != y[1200:])
        print(
            f"| {name} | {fitting:.0f} s | {predicting:.0f} s | {error:.1%} | {peak_megabytes():,.0f} MB |", flush=True
        )

"""CPU seconds and peak memory for reading a million cells of 30 markers from 100 files, in each format."""

import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import flowio
import numpy as np
import pandas as pd
import zarr
from harness import in_new_process, peak_megabytes

import mi_prob as mi

N_FILES, N_CELLS, MARKERS = 100, 10_000, [f"CD{k}" for k in range(30)]


def write_fcs(frame, path):
    with path.open("wb") as file:
        flowio.create_fcs(file, frame.to_numpy().ravel().tolist(), [f"FL{k}-A" for k in range(30)], MARKERS)


WRITERS = {
    "FCS": (".fcs", write_fcs),
    "CSV": (".csv", lambda frame, path: frame.to_csv(path)),
    "CSV with decimal commas": (".csv", lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False)),
    "CSV with missing values": (".csv", lambda frame, path: frame.where(frame < 20).to_csv(path, index=False)),
    "Parquet": (".parquet", lambda frame, path: frame.to_parquet(path)),
    "Zarr": (".zarr", lambda frame, path: zarr.create_array(path, data=frame.to_numpy())),
}


def measure(folder):
    read, before, started = mi.read_bags, peak_megabytes(), time.process_time()
    bags, _ = read(folder)
    seconds, growth = time.process_time() - started, peak_megabytes() - before
    assert bags.instances.shape == (N_FILES * N_CELLS, len(MARKERS))
    return {"CPU seconds": seconds, "MB of values": bags.instances.nbytes / 2**20, "MB added to the peak": growth}


def compare():
    frame = pd.DataFrame(np.random.default_rng(0).lognormal(size=(N_CELLS, 30)).astype("float32"), columns=MARKERS)
    results = {}
    for name, (ending, write) in WRITERS.items():
        with tempfile.TemporaryDirectory() as folder:
            write(frame, first := Path(folder, f"sample0{ending}"))
            for k in range(1, N_FILES):
                (shutil.copytree if first.is_dir() else shutil.copy)(first, first.with_stem(f"sample{k}"))
            results[name] = in_new_process(__file__, folder)
    return pd.DataFrame(results).T.round(1)


if __name__ == "__main__":
    print(json.dumps(measure(sys.argv[1])) if sys.argv[1:] else compare().to_string())

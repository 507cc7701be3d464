"""Timing, peak memory, rows of Markdown, and Weka on the same folds as ours."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import mi_prob as mi

WEKA_JAR = Path("/usr/share/java/weka.jar")


def timed(function):
    """The seconds that a call takes, and its result."""
    started = time.perf_counter()
    result = function()
    return time.perf_counter() - started, result


def row(*cells):
    print("|", " | ".join(f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def peak_megabytes():
    """The most memory that this process has held so far. Linux only."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def run_weka(bags, y, splits, classifier, *options):
    """All folds in one JVM. Returns `seconds` for fitting and predicting, `process_seconds` and `error`."""
    if not WEKA_JAR.exists():
        raise SystemExit("Weka is missing: apt-get install --no-install-recommends weka default-jdk-headless")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        mi.write_bags(folder / "bags.arff", bags, y)
        (folder / "folds").write_text("\n".join(" ".join(map(str, test)) for _, test in splits))
        subprocess.run(["javac", "-cp", WEKA_JAR, "-d", folder, Path(__file__).with_name("WekaFolds.java")], check=True)
        command = ["java", "-cp", f"{WEKA_JAR}:{folder}", "WekaFolds", folder / "bags.arff", folder / "folds"]
        command += [f"weka.classifiers.mi.{classifier}", *options]
        seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True, check=True))
    # Some classifiers print reports of their own before ours.
    return json.loads(done.stdout.splitlines()[-1]) | {"process_seconds": seconds}


def in_new_process(script, *arguments):
    """Run a script that prints one line of JSON, so that its memory is its own."""
    done = subprocess.run([sys.executable, script, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def large_bags(n_instances, n_features, dtype=float, size=100):
    """Bags made without any temporary copy. A positive bag has ten instances that are shifted."""
    rng = np.random.default_rng(0)
    instances, y = rng.standard_normal((n_instances, n_features), dtype), np.arange(n_instances // size) % 2
    instances.reshape(len(y), size, -1)[1::2, :10, :2] += 1
    return mi.Bags.from_flat(instances, np.full(len(y), size)), y

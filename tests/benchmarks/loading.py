"""The memory that a 500 MB CSV file takes to load."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from cluster import peak
from harness import report, timed

import rmt_dask as rmt

if __name__ == "__main__":
    block = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 51))).add_prefix("x")
    text = block.to_csv(header=False, index=False)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.csv"
        with path.open("w") as file:
            file.write(",".join(block) + "\n")
            file.writelines([text] * (500 * 10**6 // len(text)))
        load, before = rmt.datasets.from_file, peak()
        seconds, data = timed(lambda: load(path, "x50"))
    size = 8 * 51 * (data.T + data.test_size)
    detail = f"{size / 1e6:.0f} MB in {seconds:.1f} s"
    report("memory to load, over the array's", (peak() - before) / size, most=3, detail=detail)

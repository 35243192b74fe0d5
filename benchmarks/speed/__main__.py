"""Tercet against its peers, side by side. Writes runs/bench.json.

    python -m benchmarks.speed [ROW ...]

With MESHES set to a folder of meshes, the mesh rows use those in place of built-in shapes. DENSE does the same
for the row `remesh`.
"""

import argparse
import dataclasses
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from tercet.common.distributed import keep_freed_memory
from tercet.common.files import write_json
from tercet.common.meters import peak_memory_gb

from . import cls, compiled, mesh, remesh, scripts, seg

ROWS = {**mesh.ROWS, **remesh.ROWS, **cls.ROWS, **seg.ROWS, **scripts.ROWS, **compiled.ROWS}


def measure(name: str, device_name: str, threads: int) -> list[dict[str, Any]]:
    torch.set_num_threads(threads)
    keep_freed_memory()  # as the scripts do; the peers gain from it too
    device = torch.device(device_name)
    rows = ROWS[name](device)
    for row in rows:
        row.peak_memory_gb = row.peak_memory_gb or peak_memory_gb(device)
    return [{**dataclasses.asdict(row), "row": name} for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--threads", type=int, default=1, help="for both sides (default: 1)")
    parser.add_argument("--out", type=Path, default=Path("runs/bench.json"))
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"no row '{unknown[0]}'; there are {', '.join(ROWS)}")
    results = []
    for name in args.rows or ROWS:
        # A process for each row gives it its own peak memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            from benchmarks.speed.__main__ import measure as importable

            rows = pool.submit(importable, name, args.device, args.threads).result()
        for row in rows:
            spread = "({:.2f} to {:.2f})".format(*row["spread"]) if row["spread"] else ""
            met = (
                ""
                if row["target"] is None
                else f"target {row['target']:.3g}: " + ("met" if row["ratio"] >= row["target"] else "MISSED")
            )
            print(
                f"{row['work']:<72} {row['ratio']:7.2f} {spread:<20} {row['peak_memory_gb']:4.1f} GB  {met}", flush=True
            )
        results += rows
        write_json(args.out, [row for row in results if row["target"] is not None])
        write_json(args.out.with_suffix(".other.json"), [row for row in results if row["target"] is None])


if __name__ == "__main__":
    main()

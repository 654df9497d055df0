"""Compares engines with the interpreter and ONNX Runtime on random graphs: python -m tests.fuzz"""

import argparse
import os
import sys
import tempfile
import time
from contextlib import closing

from tests.fuzz.campaign import Campaign


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="of the first graph; each next one adds 1")
    parser.add_argument("--minutes", type=float, default=1, help="0 tries just one graph")
    parser.add_argument("--target", default="cpu")
    options = parser.parse_args()

    seed, faults, deadline = options.seed, 0, time.monotonic() + 60 * options.minutes
    with tempfile.TemporaryDirectory() as cache, closing(Campaign(options.target)) as campaign:
        os.environ.update(TENSORKILN_CACHE_DIR=cache, ORT_DISABLE_TELEMETRY="1")
        while seed == options.seed or time.monotonic() < deadline:
            if report := campaign.report(seed):
                print(report, end="\n\n", flush=True)
                faults += 1
            seed += 1
    print(f"{faults} faults in {campaign.tried} graphs, from seeds {options.seed} to {seed - 1}")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())

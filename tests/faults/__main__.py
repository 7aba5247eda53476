"""Runs seeds of the fault simulation."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor

from tests.faults.scenario import run_seed


def violation_of(seed):
    return run_seed(seed).oracle.violation


def main():
    parser = argparse.ArgumentParser(prog="scripts/faults", description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000, help="how many to run")
    parser.add_argument("--first", type=int, default=0, help="the seed to start from")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="how many to run at once")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run this one, and print its whole story")
    options = parser.parse_args()
    if options.replay is not None:
        world = run_seed(options.replay)
        print(world.report(lines=sys.maxsize).removesuffix("BROKEN: ") + "all is well" * (not world.oracle.violation))
        return bool(world.oracle.violation)
    seeds, failed = range(options.first, options.first + options.seeds), []
    with ProcessPoolExecutor(options.jobs) as pool:
        for seed, violation in zip(seeds, pool.map(violation_of, seeds, chunksize=10), strict=True):
            if violation:
                failed.append(seed)
                print(f"seed {seed}: {violation.splitlines()[-1]}", flush=True)
    if failed:
        print(f"\nSeed {failed[0]}, which --replay tells in full:\n{run_seed(failed[0]).report()}\n")
    print(f"{len(seeds) - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())

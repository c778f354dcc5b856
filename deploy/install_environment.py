"""Installs a conda environment file with py-rattler, on machines that have no conda."""

import argparse
import asyncio
from pathlib import Path

import rattler
import yaml


async def install(prefix: Path, environment_file: Path) -> None:
    environment = yaml.safe_load(environment_file.read_text())
    records = await rattler.solve(
        [channel for channel in environment["channels"] if channel != "nodefaults"],
        [rattler.MatchSpec(spec, strict=False) for spec in environment["dependencies"]],
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, show_progress=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("environment_file", type=Path)
    arguments = parser.parse_args()
    asyncio.run(install(arguments.prefix, arguments.environment_file))


if __name__ == "__main__":
    main()

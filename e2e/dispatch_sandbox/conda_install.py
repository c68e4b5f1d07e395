"""`conda_install.py RATTLER_FOLDER PREFIX SPEC...` installs packages from conda-forge with that py-rattler.

It runs as a process of its own, because py-rattler's threads can crash an interpreter that is shutting down.
"""

import asyncio
import os
import sys


async def install(rattler_folder: str, prefix: str, *specs: str) -> None:
    sys.path.insert(0, rattler_folder)
    try:
        import rattler
    except ImportError as error:
        raise ImportError(f"cannot load py-rattler: {error}. Remove {rattler_folder} to fetch it again") from error

    packages = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    # os._exit skips the shutdown in which that crash happens.
    try:
        asyncio.run(install(*sys.argv[1:]))
    except Exception as error:  # rattler's errors share no base class
        print(error, file=sys.stderr, flush=True)
        os._exit(1)
    os._exit(0)

"""Copies the object at the first argument's URL to the file that the second names. It runs in the job's Python."""

import sys
from pathlib import Path

from obstore.store import from_url

if __name__ == "__main__":
    scheme, _, bucket, key = sys.argv[1].split("/", 3)
    try:
        store = from_url(f"{scheme}//{bucket}")
        size, piece = store.head(key)["size"], 8 * 1024**2
        with Path(sys.argv[2]).open("wb") as file:
            # In ranges, because each request has a time limit.
            for start in range(0, size, piece):
                file.write(store.get_range(key, start=start, end=min(size, start + piece)))
    except Exception as error:
        sys.exit(str(error).partition("\n\nDebug source")[0][:500])

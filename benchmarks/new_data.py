"""Times the data stages on many photos, and again after each addition of 1%."""

import argparse
import statistics
import tempfile
from pathlib import Path

from benchmarks import photos
from benchmarks.measuring import apart, data_stages

_ADDITIONS = 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of class folders")
    parser.add_argument("--count", type=int, default=10_000)
    arguments = parser.parse_args()
    step = arguments.count // 100
    with tempfile.TemporaryDirectory() as scratch:
        folder, work = Path(scratch, "photos"), Path(scratch, "work")
        photos.variants(arguments.photos, folder, arguments.count + _ADDITIONS * step)
        later = sorted(folder.glob("*/*"), key=lambda path: int(path.stem))[arguments.count :]
        hidden = [path.rename(path.with_name(f".{path.name}")) for path in later]
        first = apart(data_stages, folder, work, 224).seconds
        again = []
        for start in range(0, len(later), step):
            for path, name in zip(hidden[start : start + step], later[start:], strict=False):
                path.rename(name)
            again.append(apart(data_stages, folder, work, 224).seconds)
    added = statistics.median(again)
    print(f"{arguments.count:,} photos: {first:.1f} s")
    print(f"{step} more, median of {_ADDITIONS}: {added:.2f} s, or {added / first:.1%} of that")


if __name__ == "__main__":
    main()

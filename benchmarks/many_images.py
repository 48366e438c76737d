"""Times the data stages on 10,000 and on 100,000 small images in 1,000 classes."""

import tempfile
from pathlib import Path

from benchmarks import photos
from benchmarks.measuring import apart, data_stages


def main() -> None:
    found, made = [], 0
    with tempfile.TemporaryDirectory() as scratch:
        for number in (10_000, 100_000):
            photos.small(folder := Path(scratch, "images"), range(made, made := number), 1000)
            cost = apart(data_stages, folder, Path(scratch, f"work{number}"))
            found.append((cost.seconds / number, cost.peak_mb))
            print(
                f"{number:7,} images: {cost.seconds:5.1f} s, {1000 * cost.seconds / number:.2f} ms "
                f"each, peak {cost.peak_mb:,.0f} MB, of which {cost.added_mb:,.0f} after imports"
            )
    time, memory = (large / small - 1 for small, large in zip(*found, strict=True))
    print(f"Time per image {time:+.0%}, peak memory {memory:+.0%}.")


if __name__ == "__main__":
    main()

"""The folder in which a page's commands run. It looks like a checkout that has been built, and
holds the sample files that the pages name."""

import math
import random
import shutil
import struct
from pathlib import Path

from pages import SOURCE

HERE = Path(__file__).resolve().parent
SAMPLES = SOURCE / "tests/trainers/samples"


def houses(count: int, seed: int, with_prices: bool = True) -> str:
    # Of this generator's functions, only `random` gives the same numbers in every Python.
    draw = random.Random(seed).random
    rows = [["area", "rooms", "district", "price"]]
    for _ in range(count):
        area = 40 + int(160 * draw())
        rooms = 1 + int(area / 40 + 2 * draw())
        district, rate = [("centre", 4000), ("harbour", 3000), ("hills", 2000)][int(3 * draw())]
        price = rate * area + 5000 * rooms + 1000 * int(40 * draw())
        rows.append([str(area), str(rooms), district, str(price)])
    return "".join(",".join(row if with_prices else row[:-1]) + "\n" for row in rows)


def grey_pictures(shape: tuple[int, ...]) -> bytes:
    """A .npy file of bytes."""
    header = f"{{'descr': '|u1', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    pixels = bytes(i % 251 for i in range(math.prod(shape)))
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + pixels


def link_to_build(links: Path, build: Path) -> None:
    (links / "bin").mkdir(parents=True)
    for entry in [*build.iterdir(), *build.glob("bin/*")]:
        # Testing holds the logs of the ctest that may be running this test.
        if entry.name not in ("bin", "Testing"):
            (links / entry.relative_to(build)).symlink_to(entry)
    (links / "bin/trainer").unlink()
    (links / "bin/trainer").symlink_to(HERE / "trainer.sh")
    (links / "real-bin").symlink_to(build / "bin")


def fill_scratch_folder(folder: Path, build: Path) -> None:
    link_to_build(folder / "build", build)
    (folder / "dev").symlink_to(HERE / "dev.sh")
    shutil.copytree(SOURCE / "examples", folder / "examples")

    (folder / "houses.csv").write_text(houses(500, seed=1))
    (folder / "sold-houses.csv").write_text(houses(50, seed=2))
    (folder / "new-houses.csv").write_text(houses(3, seed=3, with_prices=False))
    (folder / "pictures.npy").write_bytes(grey_pictures((3, 28, 28)))
    (folder / "book.txt").write_text("The night was long, and the ranks kept in step.\n" * 200)
    shutil.copy(SAMPLES / "plants.csv", folder)
    # A stand-in for GPT-2: the same files and architecture, but tiny.
    shutil.copytree(SAMPLES / "tiny-gpt2", folder / "gpt2")

"""Measures how preparing records, and reading episodes, grow with the data set.

    python benchmarks/preparation.py [--pictures N] [--large]

Writes N and then 10 N pictures in the VOC and the COCO JSON layouts, and opens each in a fresh
process. The pictures are synthetic, but have about COCO's size and number of polygon points.
With --large, it writes folders of 9 MB TIFFs and of turned 12-megapixel photos instead.
"""

import argparse
import concurrent.futures
import json
import multiprocessing
import os
import resource
import statistics
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image

HEIGHT, WIDTH, OBJECTS, POINTS, EPISODES = 480, 640, 7, 25, 200


def write(root: Path, count: int) -> None:
    """Every picture is a link to one file, to spare the disk. Each is still read and stored."""
    rng = np.random.default_rng(0)
    noise = rng.integers(256, size=(HEIGHT // 4, WIDTH // 4, 3), dtype=np.uint8)
    quality = [cv2.IMWRITE_JPEG_QUALITY, 85]
    for name in ("val", "annotations", "SegmentationClass", "ImageSets/Segmentation"):
        (root / name).mkdir(parents=True)
    (root / "JPEGImages").symlink_to("val")
    cv2.imwrite(str(root / "picture.jpg"), cv2.resize(noise, (WIDTH, HEIGHT)), quality)
    turns = np.linspace(0, 2 * np.pi, POINTS, endpoint=False)
    circle = np.stack([np.cos(turns), np.sin(turns)], axis=1)
    images, annotations = [], []
    for i in range(count):
        (root / f"val/{i}.jpg").hardlink_to(root / "picture.jpg")
        images.append({"id": i, "file_name": f"{i}.jpg", "height": HEIGHT, "width": WIDTH})
        labels = np.zeros((HEIGHT, WIDTH), np.uint8)
        for label in rng.choice(rng.integers(1, 21, 3), OBJECTS).tolist():
            points = rng.uniform(100, 380, 2) + rng.uniform(40, 90, (POINTS, 1)) * circle
            cv2.fillPoly(labels, [points.astype(np.int32)], label)
            polygons = [points.round(2).ravel().tolist()]
            annotations.append({"image_id": i, "category_id": label, "segmentation": polygons})
        cv2.imwrite(str(root / f"SegmentationClass/{i}.png"), labels)
    categories = [{"id": c, "name": str(c)} for c in range(1, 21)]
    document = {"images": images, "annotations": annotations, "categories": categories}
    (root / "annotations/instances_val.json").write_text(json.dumps(document))
    for part in ("train", "val"):
        (root / f"ImageSets/Segmentation/{part}.txt").write_text("\n".join(map(str, range(count))))


def write_large(root: Path, count: int, suffix: str) -> None:
    height, width = (1500, 2000) if suffix == "tif" else (3000, 4000)
    rng, folder = np.random.default_rng(0), root / "thing"
    folder.mkdir(parents=True)
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 1 if suffix == "tif" else 6
    for i in range(count):
        noise = rng.integers(256, size=(height // 8, width // 8, 3), dtype=np.uint8)
        picture = Image.fromarray(cv2.resize(noise, (width, height)))
        picture.save(folder / f"{i}.{suffix}", exif=exif)
        Image.fromarray(np.tri(height, width, dtype=bool)).save(folder / f"{i}.png")


def measure(name: str, root: Path, count: int = EPISODES) -> dict[str, float]:
    from fewshot_jax.config import base_config, resolve
    from fewshot_jax.data import benchmarks
    from fewshot_jax.segmentation import examples

    config = base_config("benchmark")
    config.data.split = "all" if name == "custom" else "auto"
    config.data.name, config.data.root, config.eval.episodes = name, str(root), count
    with tempfile.TemporaryDirectory() as config.data.prepared:
        start, cpu_start = time.perf_counter(), time.process_time()
        settings = resolve(config)
        split = benchmarks.open_splits(settings, "test")[0]
        results = {
            "seconds": time.perf_counter() - start,
            "CPU seconds": time.process_time() - cpu_start,
            "peak MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,  # On Linux.
            "records MiB": sum(p.stat().st_size for p in Path(config.data.prepared).rglob("*"))
            / 2**20,
        }
        episodes, times = examples.for_testing(settings, split), []
        for i in range(count):
            start = time.process_time()  # Other work on the machine moves this less.
            episodes[i]
            times.append(1000 * (time.process_time() - start))
    return results | {"CPU ms an episode": statistics.median(times)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=300, help="in the smaller data set")
    parser.add_argument("--large", action="store_true", help="large files: try --pictures 5")
    options = parser.parse_args()
    count = options.pictures
    spawn = multiprocessing.get_context("spawn")
    with (
        tempfile.TemporaryDirectory() as folder,
        concurrent.futures.ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as fresh,
    ):
        counts = count, 10 * count
        for name in ("tif", "jpg") if options.large else ("pascal", "coco"):
            roots = [Path(folder, name, str(n)) for n in counts]
            if options.large:
                list(fresh.map(write_large, roots, counts, [name] * 2))
                small, large = fresh.map(measure, ["custom"] * 2, roots, [5] * 2)
            else:
                list(fresh.map(write, roots, counts))
                small, large = fresh.map(measure, [name] * 2, roots)
            print(f"{name}, {count} and {10 * count} pictures, load {os.getloadavg()[0]:.1f}")
            for key in small:
                print(
                    f"  {key:22}{small[key]:8.1f}{large[key]:8.1f}  ×{large[key] / small[key]:.2f}"
                )


if __name__ == "__main__":
    main()

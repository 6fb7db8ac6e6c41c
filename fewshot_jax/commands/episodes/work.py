"""What `fewshot episodes` does once its flags are read."""

import argparse
import os
import sys

from fewshot_jax.data import coco, coco_to_pascal, episode_files, episodes, fss, pascal

_LISTS = {
    "pascal": pascal.published_lists,
    "coco": coco.published_lists,
    "fss": fss.published_lists,
    "coco_to_pascal": coco_to_pascal.published_lists,
}


def run(options: argparse.Namespace) -> None:
    lists = _LISTS[options.benchmark](options.fold, "test", options.splits)
    chosen = episodes.released(lists, options.shots, lists.test_episodes, options.seed)
    try:
        print(episode_files.to_text(chosen), end="", flush=True)
    except BrokenPipeError:  # `head` has seen enough. Python would flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

"""`meshpost demo`: the main job on temporary nodes, with the commands that a person would type."""

import time

from node.admin.demo.narrator import Narrator
from node.admin.demo.scenes import SCENES
from node.admin.demo.stage import open_stage


def play(narrator: Narrator) -> None:
    began = time.monotonic()
    with open_stage(narrator) as stage:
        for number, (title, scene) in enumerate(SCENES, 1):
            narrator.scene(f"{number}/{len(SCENES)}", title)
            scene(stage)
    narrator.close(
        f"That took {time.monotonic() - began:.1f} s. The nodes and their homes are gone."
    )

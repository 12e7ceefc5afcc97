"""`meshpost image`: build an image for Docker agents."""

import sys

import click

from node.cli.command import Group, Invocation, command
from node.cli.terminal.output import note

# With this installation's Python, its compiled libraries work in the image too.
DEFAULT_BASE = f"python:{sys.version_info.major}.{sys.version_info.minor}-slim"
DEFAULT_TAG = "meshpost:latest"

image = Group("image", help="Make an image for Docker agents.", epilog="meshpost image build")


@command("meshpost image build", "meshpost image build --base node:24 --tag coder", under=image)
@click.option(
    "--base",
    metavar="IMAGE",
    default=DEFAULT_BASE,
    help=f"An image with Python 3.11 or later. Default: {DEFAULT_BASE}.",
)
@click.option("--tag", metavar="T", default=DEFAULT_TAG, help=f"Its name. Default: {DEFAULT_TAG}.")
def build(cli: Invocation, base: str, tag: str) -> None:
    """Build an image that has the meshpost command and the Python client.

    It copies this installation, so it needs no checkout. No node has to be running.
    """
    from node.admin.image import build

    base, tag = base.strip(), tag.strip()
    if not (base and tag):
        raise click.UsageError("--base or --tag is empty. Give it a value, or leave it out.")
    made = {"image": tag, "id": build(base, tag, note), "base": base}
    cli.report(made, f"Built {tag}. Give an agent `docker: {{image: {tag}}}` to run it there.")

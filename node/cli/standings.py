"""What `invite`, `join` and `peers` share: the standings, as options and in words."""

import click

TREATMENT = {
    "accept": "is accepted",
    "hold": "is held until you approve it",
    "refuse": "is refused",
}
INTRODUCED = {
    "accept": "become peers, and their mail is accepted",
    "hold": "become peers, and their mail is held until you approve it",
    "refuse": "are ignored",
}
STANDING = click.Choice(list(TREATMENT), case_sensitive=False)

introduced_option = click.option(
    "--introduced",
    type=STANDING,
    help="The standing of nodes that it introduces: hold, until you choose. refuse ignores them.",
)
accept_option = click.option(
    "--accept", is_flag=True, help="Accept the other node's mail, instead of holding it."
)

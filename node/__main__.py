"""`python -m node` is the `meshpost` command."""

from node.cli import main

main()

"""One file for each command, named after it. `node.cli.root` lists them."""

"""The files of this node's mail: its store of blobs, and how files get into it and out of it."""

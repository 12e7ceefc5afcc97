"""`meshpost pair`: both ends of the talk through ssh, and the host's end of the link."""

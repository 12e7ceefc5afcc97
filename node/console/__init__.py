"""The web console. A node imports only `operations`, until the operation `console` is called."""

"""The web console. Nothing here is imported until the operation `console` asks for it."""

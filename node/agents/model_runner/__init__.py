"""The built-in loop of `model` agents. Only this package imports the extra `llm`."""

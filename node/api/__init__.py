"""The local API. Each operation is declared once, with its permission, arguments and result."""

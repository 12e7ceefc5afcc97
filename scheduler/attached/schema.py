"""The tables of attached agents that came after the first format."""

FORMAT_2 = """
"""

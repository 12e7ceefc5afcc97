"""Toolpacks: Python files that add tools and scheduler hooks. These names are for their authors."""

from scheduler.toolpacks.authoring import Agent, Call, Tick, ToolError, hook, tool

__all__ = ["Agent", "Call", "Tick", "ToolError", "hook", "tool"]

"""Runs Claude Code, Codex or Gemini CLI without a terminal, for one activation."""

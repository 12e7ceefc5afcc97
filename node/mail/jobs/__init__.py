"""The notices of jobs."""

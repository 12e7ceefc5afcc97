"""All the tables of `scheduler`, by format."""

from scheduler.attached import schema as attached
from scheduler.jobs import schema as jobs
from scheduler.sentinels import schema as sentinels
from scheduler.state import schema as state
from scheduler.timers import schema as timers

TABLES = state.TABLES + sentinels.TABLES + timers.TABLES
FORMAT_2 = state.FORMAT_2 + timers.FORMAT_2 + attached.FORMAT_2 + jobs.FORMAT_2

"""All the tables of `scheduler`, in the order of the first migration."""

from scheduler.sentinels import schema as sentinels
from scheduler.state import schema as state
from scheduler.timers import schema as timers

TABLES = state.TABLES + sentinels.TABLES + timers.TABLES

"""Messages, events, errors, time and child processes: what every other layer shares."""

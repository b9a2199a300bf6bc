"""Private: scenario files and commands."""

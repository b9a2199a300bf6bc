"""Private: from surfaces to answers and pictures."""

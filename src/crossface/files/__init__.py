"""Tables, atomic writes and the folders that crossface keeps for a user."""

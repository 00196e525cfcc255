"""Many models on many logs: `run_leaderboard`, and the command `graphkt leaderboard`."""

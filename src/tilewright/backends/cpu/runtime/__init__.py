"""Running a program: its threads, its workspace and the entry from Python."""

"""Start and stop: uvicorn and its workers, the application that each runs, and reloads."""

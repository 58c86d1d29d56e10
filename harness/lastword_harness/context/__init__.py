"""What one round is sent: the prompt, and as much of the session as its model takes."""

"""What a conversation is made of: messages, their files, and what became of their calls."""

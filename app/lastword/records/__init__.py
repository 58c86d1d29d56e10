"""What is told about each reply. Every sink reads the same finished record, off the byte path."""

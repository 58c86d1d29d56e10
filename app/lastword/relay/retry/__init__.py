"""What happens after a failed attempt: another try, a fallback, or nothing."""

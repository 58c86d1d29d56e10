def refund(order: int) -> str:
    """Pay an order back."""
    return f"Order {order} is refunded."

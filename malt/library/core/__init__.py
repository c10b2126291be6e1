"""What the whole library shares: coercion, broadcasting, reduction loops and scalar kernels."""

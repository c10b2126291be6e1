"""Libraries that programs use around their numerical work, and that malt does not need."""

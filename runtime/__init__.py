"""What compiled code needs at run time: loading, calling and memory."""

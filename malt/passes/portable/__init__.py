"""The passes that only MLIR which stands alone needs. `driver/portable.py` lists them."""

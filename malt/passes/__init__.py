"""The passes from malt's IR to malt's IR. `sequence` gives their order."""

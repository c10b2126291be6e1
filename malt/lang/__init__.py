"""Part of the interface of diastatic-malt, for the frameworks that import it."""

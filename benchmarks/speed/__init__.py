"""Our probe and training beside the stock tools."""

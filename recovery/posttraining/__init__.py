"""What every method shares: its interface, its schedule under the budget, and its sweep."""

"""How each chart is drawn on Matplotlib's axes. The report's sections choose what it shows."""

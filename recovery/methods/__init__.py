"""One module or folder for each shipped method. Its name is the method's, and it holds METHOD."""

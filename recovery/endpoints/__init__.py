"""One module for each shipped endpoint. Its name is the endpoint's, and it holds ENDPOINT."""

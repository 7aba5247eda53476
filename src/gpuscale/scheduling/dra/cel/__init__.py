"""Device selectors: CEL with the libraries and error behaviour of Kubernetes."""

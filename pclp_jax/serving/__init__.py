"""The HTTP server of `pclp serve`, which answers requests for tags with a saved model.

`server` listens and stops, `access` says who is let in, and `api` has the routes. A request's body is read by one of
`bodies`, and its examples wait in `batching` for the model.
"""

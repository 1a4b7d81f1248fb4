"""The long-running service, apart from its processes and its HTTP server."""

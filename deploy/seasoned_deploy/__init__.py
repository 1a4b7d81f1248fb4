"""Start-up, the Ray Serve applications and the command line."""

"""How a frame is compared with its template."""

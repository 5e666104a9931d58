"""Finding blood vessels, and measuring them."""

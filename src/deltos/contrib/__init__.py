"""Parts for particular applications and services. Nothing else in Deltos imports them."""

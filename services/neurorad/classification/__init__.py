"""Stage 4: turn features and clinical values into an explained risk."""

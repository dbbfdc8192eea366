"""What all models and their results share."""

"""What the default fits share: screening, IRLS, the variance function and the cell cleaner."""

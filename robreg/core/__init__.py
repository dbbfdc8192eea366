"""What all estimators share: records, checks, moments, columns and the order of rows."""

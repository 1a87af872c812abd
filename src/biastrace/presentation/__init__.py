"""What figures, tables and pages share."""

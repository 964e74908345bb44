"""What users pass, checked: arguments, tables, labels and stored records."""

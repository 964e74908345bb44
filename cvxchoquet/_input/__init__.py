"""What users pass, checked: arguments, tables, labels and the fields of a file."""

"""What people see of a compilation: the explanation, and the page with every level and pass."""

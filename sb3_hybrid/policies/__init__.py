"""Networks: one policy class for each family of algorithms. Saved models refer to these modules by path."""

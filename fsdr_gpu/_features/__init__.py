"""The kind of each column, and rows as float matrices in which distances are measured."""

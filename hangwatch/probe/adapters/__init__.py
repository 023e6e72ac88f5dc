"""One adapter a framework. imports.py says which module of the framework brings in each."""

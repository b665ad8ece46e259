"""One reader per way of giving a graph, over shared code that says where a bad value is."""

"""The PACS loop, against real servers on a network of its own."""

"""From a reply's Markdown to blocks, as it streams."""

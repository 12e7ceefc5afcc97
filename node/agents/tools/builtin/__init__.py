"""meshpost's own tools. Every file here is imported, which enters its tools in the table."""

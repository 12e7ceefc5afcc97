"""What each page reads. A page changes nothing, and reads by index, a page at a time."""

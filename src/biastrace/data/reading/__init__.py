"""Read tables and term lists as people save them, or stop with the cause."""

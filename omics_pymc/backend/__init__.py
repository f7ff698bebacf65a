"""Every use of another library's private names."""

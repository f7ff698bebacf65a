"""The distributions that one feature may have."""

"""Measures tensorfs beside what people would use instead. tools/compare runs it."""
